"""Usage: tsr survey [FLAGS] VIDEO_OR_DIR...

Lists each physical sign once, with its own position, from the videos and photos of a drive. GPS
comes from the files themselves, or from --gpx. If a file cannot be read, the others are still
surveyed and the exit status is 1.

Example: tsr survey --save_dir=review --format=geojson card > signs.geojson
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from tsr_jax.cli import options, output
from tsr_jax.config import Section, define_setting
from tsr_jax.errors import escape_unprintable
from tsr_jax.io.csv_writer import create_csv_writer

if TYPE_CHECKING:
    from tsr_jax.surveying.results import Survey, SurveyedSign


@dataclass(frozen=True)
class Options(Section):
    gpx: str = define_setting("", "A GPS track of the drive, or a directory of them.")
    clock_offset: float | None = define_setting(
        None, "Seconds to add to the camera's clock to get UTC: -7200 for UTC+2."
    )
    start_time: str = define_setting("", "The start of a single video: 2024-05-03T14:22:33+02:00.")
    frame_interval: float | None = define_setting(
        None, "Real seconds between the frames of a time lapse whose tags do not say."
    )
    field_of_view: float | None = define_setting(
        None, "Horizontal, in degrees. By default from the tags, or estimated."
    )
    camera_yaw: float | None = define_setting(
        None, "Degrees clockwise from the direction of travel: 180 for a rear camera."
    )
    mirrored: bool = define_setting(False, "The image is mirrored, as many rear cameras record it.")
    save_dir: str = define_setting("", "Write review.html here. A rerun skips the finished files.")
    previous: str = define_setting("", "An earlier survey's GeoJSON, to report what has changed.")
    osm: str = define_setting("", "A local .osm or .pbf extract, to report what it lacks.")
    edits: str = define_setting("", "An edits file from the review page, to apply.")
    format: str = define_setting(
        "table", "How results are printed.", choices=("table", "csv", "jsonl", "geojson", "osm")
    )
    signs: str = options.define_signs_flag()
    checkpoint: str = define_setting(
        "", "A run directory or a model file. Without it, the bundled models."
    )
    classifier: str = define_setting("", "The run directory or model file that names the signs.")
    network: str = options.define_network_flag()
    threshold: float | None = define_setting(None, "Minimum confidence of a listed sign, 0 to 1.")
    unknown: bool = define_setting(False, "Also list signs that are none of the known classes.")
    ray_address: str = define_setting("", "Search the videos on this running Ray cluster, or auto.")


FLAGS = fields(Options)


def run(flags: list[str], arguments: list[str]) -> int:
    parsed = options.read_options(Options, flags)
    options.reject_positional_model(parsed.checkpoint, arguments)

    from tsr_jax.surveying.job import Job, Settings

    values = {spec.name: getattr(parsed, spec.name) for spec in fields(Settings)}
    job = Job(arguments, Settings(**{name: value for name, value in values.items() if value != ""}))
    detector = options.load_detector(parsed)
    try:
        job.run(detector, _create_printer(parsed.format))
    except KeyboardInterrupt:
        _print_summary(job.result, parsed.format)
        raise
    _print_summary(job.result, parsed.format)
    return 1 if job.result.failures else 0


def _create_printer(output_format: str) -> Callable[[SurveyedSign], object]:
    """Each sign is flushed, so that a kill loses none that was final."""
    from tsr_jax.surveying.results import SIGN_KEYS

    if output_format in ("geojson", "osm"):
        return lambda sign: None
    if output_format == "jsonl":
        return lambda sign: print(json.dumps(sign.as_dict()), flush=True)
    if output_format == "table":
        return _TablePrinter()
    writer, index = create_csv_writer(sys.stdout), SIGN_KEYS.index("box")
    writer.writerow([*SIGN_KEYS[:index], "left", "top", "right", "bottom", *SIGN_KEYS[index + 1 :]])

    def print_row(sign: SurveyedSign) -> None:
        record = sign.as_dict()
        plates = json.dumps(record["plates"], ensure_ascii=False) if sign.plates else None
        cells = list((record | {"plates": plates}).values())
        writer.writerow([*cells[:index], *sign.box, *cells[index + 1 :]])
        sys.stdout.flush()

    return print_row


class _TablePrinter:
    """Prints signs under the name of their file."""

    path: str | None = None

    def __call__(self, sign: SurveyedSign) -> None:
        if sign.path != self.path:
            self.path = sign.path
            print(escape_unprintable(sign.path))
        line = output.format_class_line(sign.confidence, sign.as_dict())
        if sign.time is not None:
            minutes, tenths = divmod(round(sign.time * 10), 600)
            line = f"  {minutes:3}:{tenths / 10:04.1f}{line}"
        if sign.position:
            line += f", at {sign.latitude:.6f}, {sign.longitude:.6f}"
        if sign.position_error is not None:
            line += f" within {sign.position_error:.0f} m"
        print(line, *filter(None, (sign.status, sign.osm_status)), sep=", ", flush=True)


def _print_summary(survey: Survey, output_format: str) -> None:
    from tsr_jax.surveying.geojson import build_feature_collection
    from tsr_jax.surveying.osm_tags import format_osm

    if output_format == "geojson":
        print(json.dumps(build_feature_collection(survey.signs)))
    elif output_format == "osm":
        print(format_osm(survey.signs))
    positioned_count = sum(sign.position is not None for sign in survey.signs)
    lines = [f"Signs: {len(survey.signs):,}. With a position: {positioned_count:,}."]
    if survey.signs and not positioned_count and output_format in ("geojson", "osm"):
        lines[0] += " For points on a map, give --gpx, or files with GPS."
    if survey.page:
        lines.append(f"Review them in {escape_unprintable(survey.page)}")
    if survey.failures:
        lines.append(f"tsr: {len(survey.failures):,} of the files could not be read or written.")
    print(*lines, sep="\n", file=sys.stderr)
