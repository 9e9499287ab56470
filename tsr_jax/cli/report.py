"""Usage: tsr report [--checkpoint=WORKDIR] [--data_dir=DIR] [FLAGS] [FILE_OR_DIR...]

Builds WORKDIR/report.html again: one page that works offline, with the data, the training, the
errors, the calibration, feature maps, and the model's predictions for your images. A model file or
the bundled model is scored on --data_dir, and its page goes to the current directory.

Example: tsr report --checkpoint=runs/lenet-gtsrb-seed0 --labels=web/labels.csv web
"""

from dataclasses import dataclass, fields

from tsr_jax.cli import options
from tsr_jax.config import Section, define_setting
from tsr_jax.errors import UserError


@dataclass(frozen=True)
class Options(Section):
    checkpoint: str = options.define_checkpoint_flag()
    network: str = options.define_network_flag()
    signs: str = options.define_signs_flag()
    labels: str = define_setting("", "A CSV of path and label, which adds your images' accuracy.")
    data_dir: str = define_setting("", "Other data to score, or the run's own if it has moved.")
    class_names: str = define_setting("", "As for train. Without it, the run's own.")
    output: str = define_setting("", "Write the page here instead.")


FLAGS = fields(Options)


def run(flags: list[str], arguments: list[str]) -> int:
    settings = options.read_options(Options, flags)
    options.reject_positional_model(settings.checkpoint, arguments)
    if not (settings.checkpoint or settings.data_dir):
        raise UserError("Give --checkpoint=WORKDIR, or --data_dir=DIR for the bundled model.")
    images = list(options.find_input_images("report", arguments)) if arguments else []

    from tsr_jax.report import build_report

    page = build_report(
        settings.checkpoint,
        images,
        settings.labels,
        settings.data_dir,
        settings.output,
        settings.network,
        signs=settings.signs or None,
        class_names=settings.class_names,
    )
    print(page)
    return 0
