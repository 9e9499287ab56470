"""Which images `evaluate` scores: all that are new, and never a trained one as held out."""

import contextlib
import json
import shutil

import pytest
from layouts import draw_photo, edit_image, load_directory, save_image
from PIL import Image

from tsr_jax.main import main

TINY = ["--epochs=1", "--conv_widths=4", "--dense_widths=8", "--noisy_copies=0", "--noreport"]


def add_images(directory, seeds, change=lambda image: image):
    for seed in seeds:
        save_image(change(draw_photo(seed)), directory / str(1 + seed % 2) / f"p{seed}.png")
    return directory


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Trained from inside its data directory, on photos 0 to 17, with 18 and 19 for validation."""
    root = tmp_path_factory.mktemp("held_out")
    (root / "names.csv").write_text("id,label,name\n1,2,Yield\n2,1,Stop")
    with contextlib.chdir(add_images(root / "data", range(20))):
        assert main(["train", "--data_dir=.", "--class_names=../names.csv", *TINY]) == 0
    return root / "data"


@pytest.fixture
def data(original, tmp_path):
    """A copy that its run takes for its own directory."""
    copy = shutil.copytree(original, tmp_path / "data")
    settings = make_run(copy) / "config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"data_dir": str(copy)}))
    return copy


def make_run(data):
    return data / "runs/lenet-data-seed0"


@pytest.fixture
def count_splits(data, capsys):
    def evaluate(other=None, run=None):
        capsys.readouterr()
        flags = [f"--checkpoint={run or make_run(data)}", *[f"--data_dir={other}"] * bool(other)]
        assert main(["evaluate", "--format=json", *flags]) == 0
        result = json.loads(capsys.readouterr().out)
        results = {name: split["count"] for name, split in result["splits"].items()}
        assert sum(row["count"] for row in result["classes"]) == results[result["held_out"]]
        assert [row["name"] for row in result["classes"]][1:] == ["Stop", "Yield"]
        return results

    return evaluate


def test_a_run_inside_its_data_is_no_class_and_names_its_classes_from_anywhere(data, count_splits):
    assert load_directory(data).class_names == ("0", "1", "2")
    assert count_splits() == {"train": 18, "validation": 2}


@pytest.mark.parametrize(
    ("directory", "split"), [("", "all"), ("train", "all"), ("test", "test"), ("val", "validation")]
)
def test_new_images_are_one_metric(tmp_path, count_splits, directory, split):
    add_images(tmp_path / "new" / directory, range(100, 130))
    assert count_splits(tmp_path / "new") == {split: 30}


def test_images_added_to_the_data_do_not_make_trained_ones_validation(data, count_splits):
    add_images(data, range(100, 130))
    assert count_splits() == {"train": 18, "unseen": 32}


def test_trained_images_are_known_after_they_moved_and_were_saved_again(data, count_splits):
    for path in list(data.glob("[12]/*.png")):
        Image.open(path).resize((48, 48)).save(path.with_name(f"new_{path.stem}.jpg"))
        path.unlink()
    assert count_splits() == {"train": 18, "unseen": 2}


def test_duplicates_of_trained_images_in_another_test_set_are_kept_out(tmp_path, count_splits):
    other = add_images(tmp_path / "other/test", [0, 1, *range(100, 110)])
    add_images(other, range(2, 8), lambda image: edit_image(image, 2))
    assert count_splits(other.parent)["test"] == 10


def test_a_fine_tune_does_not_validate_on_what_its_base_model_learned(data, tmp_path, count_splits):
    other = add_images(tmp_path / "other/train", range(100, 110)).parent
    add_images(other / "val", [0, 1, 200, 201, 202])
    flags = [
        f"--data_dir={other}",
        f"--init_from={make_run(data)}",
        f"--workdir={tmp_path / 'next'}",
    ]
    (tmp_path / "names.csv").write_text("1,Stop\n2,Yield")
    assert main(["train", *flags, f"--class_names={tmp_path / 'names.csv'}", *TINY]) == 0
    assert json.loads((tmp_path / "next/metrics.json").read_text())["validation"]["count"] == 3
    assert count_splits(run=tmp_path / "next")["validation"] == 3


def test_an_older_run_whose_data_changed_is_rejected(data, count_splits, capsys):
    (make_run(data) / "trained_on.npz").unlink()
    assert count_splits() == {"train": 18, "validation": 2}
    add_images(data, range(100, 130))
    assert main(["evaluate", f"--checkpoint={make_run(data)}"]) == 2
    assert "only new images" in capsys.readouterr().err


def test_test_images_alone_cannot_be_trained_on(tmp_path, capsys):
    add_images(tmp_path / "test", range(4))
    assert main(["train", f"--data_dir={tmp_path}", f"--workdir={tmp_path / 'run'}", *TINY]) == 2
    assert "fewer than two classes" in capsys.readouterr().err
