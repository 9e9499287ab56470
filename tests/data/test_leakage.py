"""Near duplicates and adjacent frames of training images are excluded from the metrics."""

import numpy as np
import pytest
from layouts import draw_photo, edit_image, load_directory, save_image

NAMES = {
    "roboflow": "img{sign}_jpg.rf.{copy:032x}.jpg",
    "frames": "drive{sign}_frame_{copy:04d}.png",
    "edits": "sign{sign}_aug{copy}.png",
    "nothing to go by": "{name}.jpg",
}


def write_copies(root, names, directory_of):
    """Two classes of 12 signs, with three copies of each. Returns the sign of given pixels."""
    for sign in range(24):
        for copy in range(3):
            name = NAMES[names].format(sign=sign, copy=copy, name=f"p{(sign + 24 * copy) * 7 % 73}")
            save_image(
                edit_image(draw_photo(sign), copy),
                root / directory_of(sign, copy) / "ab"[sign % 2] / name,
            )
    originals = np.stack([draw_photo(sign) for sign in range(24)]).astype(int)
    return lambda split: {np.abs(originals - x).sum((1, 2, 3)).argmin() for x in split.images}


@pytest.mark.parametrize("names", NAMES)
def test_our_own_split_keeps_duplicates_together(tmp_path, names):
    signs_of = write_copies(tmp_path, names, lambda sign, copy: "")
    dataset = load_directory(tmp_path)
    assert len(dataset.train) + len(dataset.validation) == 72
    assert not signs_of(dataset.train) & signs_of(dataset.validation)


@pytest.mark.parametrize("names", NAMES)
@pytest.mark.parametrize(("directory", "split"), [("valid", "validation"), ("test", "test")])
def test_a_leak_in_a_given_split_is_counted_and_kept_out(tmp_path, names, directory, split):
    def directory_of(sign, copy):
        return directory if sign >= 22 or (sign < 8 and copy == 1) else "train"

    signs_of = write_copies(tmp_path, names, directory_of)
    dataset = load_directory(tmp_path)
    leaked = signs_of(dataset.train) & set(range(8))
    assert signs_of(dataset.splits[split]) == {*range(8), 22, 23} - leaked
    assert f"{len(leaked)} of the 14 {split} images" in dataset.leak


def test_a_validation_set_of_nothing_but_duplicates_is_made_again(tmp_path):
    signs_of = write_copies(tmp_path, "roboflow", lambda _, copy: "train" if copy else "valid")
    dataset = load_directory(tmp_path)
    assert "24 of the 24 validation" in dataset.leak
    assert not signs_of(dataset.train) & signs_of(dataset.validation)


def test_directories_that_each_number_their_files_are_no_leak(tmp_path):
    for sign in range(24):
        save_image(
            draw_photo(sign), tmp_path / ("train", "val")[sign // 12] / f"a/frame_{sign % 12}.png"
        )
    dataset = load_directory(tmp_path)
    assert (len(dataset.validation), dataset.leak) == (12, "")
