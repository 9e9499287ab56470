"""Usage: tsr export [--checkpoint=WORKDIR] [--frame_size=any|WIDTHxHEIGHT] --output=FILE

Writes a classifier as one file, including its preprocessing and its unknown decision. With
--frame_size it writes the whole detector: a frame in, classified boxes out. The labels go into a
.json file of the same name. Nothing is written unless the file's outputs match JAX's. Needs the
extra `export`.

Example: tsr export --checkpoint=runs/fast-gtsrb-seed0 --output=model.onnx
Example: tsr export --frame_size=any --output=signs.onnx
"""

from dataclasses import dataclass, fields, replace
from pathlib import Path

from tsr_jax.cli import options
from tsr_jax.config import Section, define_setting
from tsr_jax.errors import UserError


@dataclass(frozen=True)
class Options(Section):
    checkpoint: str = options.define_checkpoint_flag()
    network: str = options.define_network_flag()
    signs: str = options.define_signs_flag()
    output: str = define_setting("", "The file to write: NAME.onnx or NAME.stablehlo.")
    data_dir: str = define_setting(
        "", "Verify on this data's test images, instead of on synthetic signs."
    )
    frame_size: str = define_setting(
        "", "any, or WIDTHxHEIGHT: export the whole detector, for such frames."
    )
    classifier: str = define_setting("", "With --frame_size, as for detect.")
    threshold: float | None = define_setting(None, "With --frame_size, as for detect.")
    unknown: bool = define_setting(False, "With --frame_size: other signs too, as class -1.")


FLAGS = fields(Options)
_MAX_VERIFIED_PHOTOS = 50


def run(arguments: list[str], positional: list[str]) -> int:
    options.reject_positional_arguments(
        "export", positional, "Name a run with --checkpoint=, a file with --output=."
    )
    flags = options.read_options(Options, arguments)
    if not flags.output:
        raise UserError("Name the file to write: --output=model.onnx or --output=model.stablehlo.")
    if flags.frame_size:
        return _export_detector(flags)
    if flags.classifier or flags.unknown or flags.threshold is not None:
        raise UserError("--classifier, --threshold and --unknown need --frame_size.")

    from tsr_jax.data import load_dataset
    from tsr_jax.evaluate import get_held_out_split
    from tsr_jax.export import export
    from tsr_jax.storage import model_files

    model, images = model_files.read_model(flags.checkpoint, network=flags.network), None
    if model.proposer or model.config.model.task == "detect":
        raise UserError(
            f"--checkpoint={flags.checkpoint} is a detector, which needs --frame_size=any or a "
            "size such as --frame_size=1280x720."
        )
    if flags.data_dir:
        data = replace(model.config.data, data_dir=flags.data_dir, class_names="")
        images = get_held_out_split(load_dataset(data))[1].images
    result = export(model, Path(flags.output), images, signs=flags.signs or None)
    print(
        f"Wrote {flags.output} and its labels. On {result.count:,} images it matches JAX, with "
        f"probabilities within {result.difference:.1e}."
    )
    return 0


def _export_detector(flags: Options) -> int:
    from tsr_jax.export.detector import export_detector, parse_frame_size

    size = parse_frame_size(flags.frame_size)
    detector = options.load_detector(flags)
    photos = _find_photos(flags)
    photos = photos[:: len(photos) // _MAX_VERIFIED_PHOTOS + 1]
    result = export_detector(detector, flags.output, size, photos, flags.threshold, flags.unknown)
    print(
        f"Wrote {flags.output} and its labels. In {result.frame_count:,} frames it gives "
        f"{result.matched_count:,} of the {result.expected_count:,} signs that detect finds, and "
        f"{result.extra_count:,} more, with confidences within {result.difference:.1e}."
    )
    return 0


def _find_photos(flags: Options) -> list[Path]:
    """Return those of --data_dir, or else a `boxes` run's own, if they still exist."""
    from tsr_jax.io.file_discovery import find_images
    from tsr_jax.storage import runs

    if flags.data_dir:
        return list(options.find_input_images("export", [flags.data_dir]))
    if runs.is_run(flags.checkpoint):
        config = runs.read_run(flags.checkpoint).config
        if config.model.task == "boxes" and Path(config.data.data_dir).is_dir():
            return list(find_images([config.data.data_dir]))
    return []
