import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import join_notices, list_contents, load_directory, make_pixels, write_files

from tsr_jax.data import match_labels
from tsr_jax.data.splits import hold_out_tracks
from tsr_jax.errors import UserError
from tsr_jax.signs.classes import GTSRB
from tsr_jax.signs.gtsrb import GTSRB_CLASS_SIZES, GTSRB_NAMES


def test_gtsrb_is_split_34799_to_4410():
    labels = np.repeat(np.arange(43), GTSRB_CLASS_SIZES)
    tracks = np.concatenate([np.arange(-size, 0) // 30 for size in GTSRB_CLASS_SIZES])
    assert np.bincount(hold_out_tracks(labels, 1000 * labels + tracks)).tolist() == [34_799, 4_410]


@given(st.integers(1, 45))
def test_the_last_tenth_is_held_out_and_ten_folds_cover_every_track(count):
    folds = [hold_out_tracks(np.zeros(count, int), np.arange(count), fold) for fold in range(10)]
    held = min(math.ceil(count / 10), count - 1)
    assert np.flatnonzero(folds[0]).tolist() == list(range(count - held, count))
    assert all(fold.sum() == held for fold in folds)
    assert count == 1 or np.any(folds, axis=0).all()


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), min_size=1), st.integers(0, 9))
def test_no_track_is_on_both_sides_and_every_class_is_trained(pairs, fold):
    labels, tracks = np.array(pairs).T
    held = hold_out_tracks(labels, tracks, fold)
    assert not set(tracks[held]) & set(tracks[~held])
    assert set(labels[~held]) == set(labels)


def test_fold_and_random_split_again(tmp_path):
    names = {(t, f): "val" if t == 9 else "train" for t in range(10) for f in range(3)}
    write_files(tmp_path, {f"{s}/a/{t}_{f}.png": 10 * t + f for (t, f), s in names.items()})
    assert list(list_contents(load_directory(tmp_path, fold=2))["validation"]) == [70, 71, 72]
    random = load_directory(tmp_path, split="random")
    assert len(random.validation) == 3 and set(random.validation.tracks) <= set(random.train.tracks)


def test_a_fold_without_tracks_is_rejected(tmp_path):
    write_files(tmp_path, {"train/a/x.png": 1, "val/a/y.png": 2})
    with pytest.raises(UserError, match="--fold=1 needs tracks"):
        load_directory(tmp_path, fold=1)


def test_numbers_keep_their_values_when_a_class_is_missing(tmp_path):
    dataset = load_directory(
        write_files(tmp_path, {f"{c}/x.png": c for c in (0, 1, 2, 4, 5, 6, 10)})
    )
    assert dataset.train.labels.tolist() == dataset.train.images[:, 0, 0, 0].tolist()


@pytest.mark.parametrize(
    ("sizes", "gtsrb"),
    [
        ([size // 100 for size in GTSRB_CLASS_SIZES], True),
        ([size // 100 * (c != 7) for c, size in enumerate(GTSRB_CLASS_SIZES)], True),
        ([9] * 43, False),
        ([size // 100 for size in GTSRB_CLASS_SIZES] + [1], False),
    ],
)
def test_gtsrb_is_recognized_by_its_class_sizes(tmp_path, sizes, gtsrb):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    content = {"features": np.stack([make_pixels(n) for n in range(len(labels))]), "labels": labels}
    dataset = load_directory(write_files(tmp_path, {"train.p": pickle.dumps(content)}))
    assert dataset.classes.is_gtsrb == (dataset.class_names == GTSRB_NAMES) == gtsrb


def test_class_names_come_from_the_flag(tmp_path):
    root = write_files(tmp_path / "data", {"00014/x.png": 1, "00002/x.png": 2})
    write_files(
        tmp_path, {"all.csv": "ClassId;SignName\n14;Halt\n2;Fifty\n", "few.csv": "2,Fifty\n"}
    )
    assert load_directory(root, class_names="gtsrb").train.labels.tolist() == [2, 14]
    assert load_directory(root, class_names=str(tmp_path / "all.csv")).class_names == (
        "Fifty",
        "Halt",
    )
    with pytest.raises(UserError, match="no name for 00014"):
        load_directory(root, class_names=str(tmp_path / "few.csv"))


def test_edge_cases_work_and_are_reported(tmp_path):
    tree = {"train/a/1.png": 1, "train/a/copy.png": 4, "train/a/cut.png": b"\x89PNG"}
    tree |= {"train/b/2.png": 2, "train/c/3.png": 3, "val/C/5.png": 5, "val/a/4.png": 4}
    (write_files(tmp_path, tree) / "train/empty").mkdir()
    dataset = load_directory(tmp_path)
    assert list_contents(dataset) == {
        "train": {1: "a", 2: "b", 3: "C"},
        "validation": {4: "a", 5: "C"},
    }
    for finding in ["no images: empty", "single image: b", "validation images: b", "cut.png"]:
        assert finding in join_notices(dataset)
    assert "train/a/copy.png (train) = val/a/4.png (validation)" in join_notices(dataset)
    assert load_directory(tmp_path).notices == dataset.notices  # from the cache too


def test_a_leaking_validation_set_and_conflicting_labels_are_reported(tmp_path):
    tree = {"train/a/0_0.png": 1, "val/a/0_1.png": 2, "train/b/1_0.png": 1}
    dataset = load_directory(write_files(tmp_path, tree))
    assert "1 tracks are in both" in join_notices(dataset)
    assert "different labels: train/a/0_0.png = train/b/1_0.png" in join_notices(dataset)


def test_labels_match_a_checkpoint_by_name(tmp_path):
    dataset = load_directory(
        write_files(tmp_path, {"parking/x.png": 1, "stop/x.png": 2, "yield/x.png": 3})
    )
    matched = match_labels(dataset, GTSRB)
    assert list_contents(matched) == {"train": {2: "Stop", 3: "Yield"}}
    assert "left out: parking" in join_notices(matched)


def test_other_numbered_classes_are_not_taken_for_gtsrbs(tmp_path):
    dataset = load_directory(write_files(tmp_path, {"0/x.png": 1, "1/x.png": 2}))
    with pytest.raises(UserError, match="--class_names=gtsrb"):
        match_labels(dataset, GTSRB)
