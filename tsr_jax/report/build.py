"""Writes a model's report: one HTML file, and a directory with each figure and table as a file."""

import dataclasses
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tsr_jax
from tsr_jax.errors import UserError
from tsr_jax.inference.predictions import CachedScores
from tsr_jax.inference.scene_detection import SceneDetections
from tsr_jax.io.atomic_write import write_bytes, write_text
from tsr_jax.io.output_markers import mark_directory
from tsr_jax.report import figures, page, summary, tables
from tsr_jax.report.chart import Chart
from tsr_jax.report.scene_report import build_scene_report
from tsr_jax.report.study import Study, open_study
from tsr_jax.runtime.threads import ThreadPool
from tsr_jax.signs.selection import Signs
from tsr_jax.storage import runs
from tsr_jax.storage.model_files import is_model_file

type Files = dict[str, bytes | None]  # None deletes an earlier report's file


def build_report(
    workdir: str | Path | None,
    pictures: Iterable[str | Path] = (),
    labels: str | Path | None = None,
    data_dir: str | Path = "",
    output: str | Path | None = None,
    network: Any = None,
    *,
    signs: Signs = None,
    class_names: str = "",
    scored: CachedScores | SceneDetections | None = None,
) -> Path:
    """Write a report, and return the page's path.

    The path is `output`, or else report.html in the run, or report-DATA.html for other data.
    `scored` holds predictions that training has computed. See `open_study` for the rest.
    """
    path = _resolve_page_path(workdir, output)
    run = None if is_model_file(workdir) else runs.read_run(workdir or "")
    if run and run.config.model.task != "classify":
        if labels or class_names:
            raise UserError(
                "--labels and --class_names require a classifier, but this run is a detector."
            )
        run_data = Path(run.config.augment.scenes_dir or run.config.data.data_dir)
        if data_dir and not output and run_data.resolve() != Path(data_dir).resolve():
            path = _append_dataset_name(path, data_dir)
        detector = tsr_jax.load_detector(workdir, signs=signs, network=network)
        detections = scored if isinstance(scored, dict) else None
        return build_scene_report(
            detector, Path(workdir or ""), path, pictures, data_dir, detections
        )
    study = open_study(
        workdir, pictures, labels, data_dir, network, signs=signs, class_names=class_names
    )
    if run and data_dir and not output and not study.is_own_data:
        path = _append_dataset_name(path, data_dir)
    if isinstance(scored, CachedScores) and study.is_own_data:
        study = dataclasses.replace(study, scored=scored)
    for warning in (
        *summary.collect_warnings(study),
        *(failure.error for failure in study.failures),
    ):
        logging.getLogger("tsr_jax").warning(warning)
    directory = path.with_name(f"{path.stem}_files")
    files: Files = {}
    rendered = _draw_figures(study, files)
    rows_by_table = {build_table.__name__: build_table(study) for build_table in tables.ALL}
    files |= {
        f"{name}.csv": tables.encode_csv(rows) if rows else None
        for name, rows in rows_by_table.items()
    }
    text = page.render_page(study, rendered, rows_by_table, directory.name)
    try:
        _write_files(directory, files)
        write_text(path, text)
    except UserError as error:
        raise UserError(f"{error} Or pass --output=FILE.html in another directory.") from error
    return path


def _resolve_page_path(workdir: str | Path | None, output: str | Path | None) -> Path:
    directory = "" if is_model_file(workdir) else workdir
    path = Path(output or Path(directory or "", runs.REPORT)).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output={output} must end in .html.")
    if not (directory or output) and path.exists():
        raise UserError(f"{path} already exists. Pass --output={path} to replace it.")
    return path


def _append_dataset_name(page: Path, data_dir: str | Path) -> Path:
    return page.with_stem(f"{page.stem}-{Path(data_dir).resolve().stem}")


def _draw_figures(study: Study, files: Files) -> dict[str, Any]:
    """Galleries, and charts as SVG text. Each is added to `files`."""

    def render(draw: Callable[[Study], figures.Figure | None]) -> Any:
        figure, name = draw(study), draw.__name__
        if isinstance(figure, Chart):
            svg = figure.to_svg()
            files[f"{name}.svg"] = svg.encode(errors="replace")
            return svg
        files[f"{name}.png"] = figure.to_png() if figure else None
        return figure

    study.prepare()
    with ThreadPool(1) as pool:
        scoring = pool.submit(lambda: study.predictions)
        rendered = {draw.__name__: render(draw) for draw in figures.DATA_FIGURES}
        scoring.result()
    return rendered | {draw.__name__: render(draw) for draw in figures.MODEL_FIGURES}


def _write_files(directory: Path, files: Files) -> None:
    mark_directory(directory)
    for name, content in files.items():
        if content is None:
            (directory / name).unlink(missing_ok=True)
        else:
            write_bytes(directory / name, content, durable=False)
