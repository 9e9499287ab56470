"""Usage: tsr detect [FLAGS] FILE_OR_DIR...

Detects every sign in images and video frames, with its value and plates; `tsr survey` lists a
video's signs once each. A box is left, top, right and bottom in pixels. If a file cannot be read,
the others are processed and the exit status is 1.

Example: tsr detect --signs=DE --save_dir=annotated --format=csv my_photos > signs.csv
Example: tsr detect --labels_dir=my_photos --label_format=voc my_photos
"""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsr_jax.cli import options, output
from tsr_jax.config import Section, define_setting
from tsr_jax.errors import UserError, escape_unprintable

if TYPE_CHECKING:
    from tsr_jax.inference.detection_writer import DetectionWriter
    from tsr_jax.inference.detector import DetectionResult, Detector


@dataclass(frozen=True)
class Options(Section):
    checkpoint: str = define_setting("", "A run or a taught model. Without it, the bundled models.")
    classifier: str = define_setting("", "The run or model file that classifies the signs.")
    signs: str = options.define_signs_flag()
    network: str = options.define_network_flag()
    threshold: float | None = define_setting(
        None, "Minimum confidence of a sign, 0 to 1. Without it, the detector's own."
    )
    unknown: bool = define_setting(False, "Also list signs that are none of the known classes.")
    save_dir: str = define_setting(
        "", "Save a copy of each photo or video here, with its signs drawn."
    )
    crops_dir: str = define_setting("", "Save each sign here, in a directory for its class.")
    labels_dir: str = define_setting("", "Write labels here for each photo that has none yet.")
    label_format: str = define_setting(
        "yolo", "Format of --labels_dir.", choices=("yolo", "coco", "voc")
    )
    format: str = options.define_format_flag()


FLAGS = fields(Options)
_OUTPUT_COLUMNS = ("annotated", "crop", "labels")


def run(flags: list[str], arguments: list[str]) -> int:
    settings = options.read_options(Options, flags)
    options.reject_positional_model(settings.checkpoint, arguments)
    if settings.threshold is not None and not 0 <= settings.threshold <= 1:
        raise UserError(f"--threshold={settings.threshold} must be from 0 to 1.")
    if not settings.labels_dir and any(flag.startswith("--label_format") for flag in flags):
        raise UserError(
            "--label_format needs --labels_dir=, which may be the images' own directory."
        )
    # Listed first, so that outputs in an input directory never become inputs.
    files = _list_files(arguments, images_only=bool(settings.crops_dir or settings.labels_dir))
    detector = options.load_detector(settings)

    from tsr_jax.inference.detection_writer import DetectionWriter
    from tsr_jax.io.recordings import is_video

    directories = (settings.save_dir, settings.crops_dir, settings.labels_dir)
    with DetectionWriter(
        arguments, detector.classifier.class_names, *directories, settings.label_format
    ) as writer:
        records = (
            (_detect_in_videos if videos else _detect_in_images)(
                list(group), detector, writer, settings
            )
            for videos, group in itertools.groupby(files, is_video)
        )
        video_columns = ("frame", "time") if any(map(is_video, files)) else ()
        return output.print_records(
            itertools.chain.from_iterable(records),
            settings.format,
            columns=[
                *output.SIGN_COLUMNS,
                "plates",
                *video_columns,
                *itertools.compress(_OUTPUT_COLUMNS, directories),
            ],
            format_rows=_format_rows,
            format_text=_format_text,
            action="read or saved" if any(directories) else "read",
        )


def _list_files(arguments: list[str], *, images_only: bool) -> list[Path]:
    from tsr_jax.io.recordings import is_video, list_recordings

    if not images_only:
        return list_recordings(arguments)
    if video := next(filter(is_video, arguments), None):
        raise UserError(f"--crops_dir and --labels_dir are for photos, but {video} is a video.")
    return list(options.find_input_images("detect", arguments))


def _detect_in_images(
    paths: list[Path], detector: Detector, writer: DetectionWriter, settings: Options
) -> Iterator[output.Record]:
    from tsr_jax.inference.detector import DetectionResult

    for result in detector.stream(paths, settings.threshold, settings.unknown):
        yield (
            _build_record(result, writer)
            if isinstance(result, DetectionResult)
            else result.as_dict()
        )


def _detect_in_videos(
    videos: list[Path], detector: Detector, writer: DetectionWriter, settings: Options
) -> Iterator[output.Record]:
    """One record per frame. The table omits those without a sign, after the first."""
    from tsr_jax.runtime.progress import ProgressBar

    for video in videos:
        output_path = writer.copies.find_free_path(video.stem, ".mp4") if writer.copies else None
        for result in detector.stream_video(
            video, settings.threshold, settings.unknown, output_path
        ):
            record = asdict(result)
            if settings.format != "table" and output_path and "signs" in record:
                record["annotated"] = str(output_path)
            if settings.format != "table" or record.get("signs") or not record.get("frame"):
                with ProgressBar.external_write_mode():
                    yield record
        if output_path and output_path.exists():
            logging.getLogger("tsr_jax").info("Saved as %s", escape_unprintable(output_path))


def _build_record(result: DetectionResult, writer: DetectionWriter) -> output.Record:
    path = Path(str(result.path))
    signs = [asdict(sign) for sign in result.signs]
    record: dict[str, Any] = {"path": str(path), "signs": signs}
    try:
        written = writer.write(path, result.signs)
    except UserError as error:
        return record | {"error": str(error)}
    for sign, crop in zip(signs, written.crops, strict=False):
        sign["crop"] = str(crop)
    saved = {"annotated": written.annotated, "labels": written.labels}
    return record | {key: str(path) for key, path in saved.items() if path}


def _format_rows(record: output.Record) -> list[output.Record]:
    """A row for each sign. An image without any still has a row."""
    from tsr_jax.inference.predictions import format_plates

    rows = [
        {**record, **sign, **output.build_sign_row(record["path"], sign)}
        | {"plates": format_plates(sign["plates"])}
        for sign in record["signs"]
    ]
    return [*rows] or [record]


def _format_text(record: output.Record) -> str:
    from tsr_jax.inference.predictions import append_value, format_plates

    lines = [] if record["signs"] else ["  No signs."]
    for sign in record["signs"]:
        labels = sign | {"name": append_value(sign["name"], sign["value"], sign["unit"])}
        lines.append(f"{output.format_class_line(sign['confidence'], labels)}, at {sign['box']}")
        lines += [f"{'':15}+ {escape_unprintable(format_plates([p]))}" for p in sign["plates"]]
    if "frame" in record:
        lines.insert(0, f"  Frame {record['frame']}, at {record['time']:.2f} s")
    if "annotated" in record:
        lines.append(f"  Saved as {escape_unprintable(record['annotated'])}")
    return "\n".join(lines)
