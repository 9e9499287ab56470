from pathlib import Path

from tsr_jax.io.directory_walk import walk_directory
from tsr_jax.io.output_markers import mark_directory, mark_file


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_visible(root):
    return [Path(entry.path).relative_to(root).as_posix() for entry in walk_directory(str(root))]


def test_marked_files_are_passed_over_and_their_neighbours_are_not(tmp_path):
    for name in ("copy.jpg", "only/copy.jpg", "mixed/copy.jpg"):
        mark_file(tmp_path / name)
        touch(tmp_path, name)
    touch(tmp_path, "road.jpg", "mixed/mine.jpg")
    assert list_visible(tmp_path) == ["mixed", "mixed/mine.jpg", "road.jpg"]


def test_a_marked_directory_is_read_only_when_it_is_named(tmp_path):
    mark_directory(tmp_path / "out/crops")
    touch(tmp_path, "out/crops/1.jpg")
    assert list_visible(tmp_path) == []
    assert list_visible(tmp_path / "out/crops") == ["1.jpg"]


def test_runs_and_reports_of_release_0_1_0_are_known_without_a_mark(tmp_path):
    run = ["config.json", "environment.json", "checkpoints/1/x", "own.png"]
    report = ["accuracy.csv", "layers.csv", "class_examples.png"]
    touch(tmp_path, *(f"runs/a/{n}" for n in run), *(f"page_files/{n}" for n in report))
    (tmp_path / "empty").mkdir()
    assert list_visible(tmp_path) == ["empty"]
    assert list_visible(tmp_path / "runs/a") == ["own.png"]
