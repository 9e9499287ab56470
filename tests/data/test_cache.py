import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from layouts import list_contents, load_directory, write_files

from tsr_jax.data import layouts

BOTH = {"train": {1: "a", 2: "b"}}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TSR_CACHE_DIR", str(tmp_path / "cache"))
    return write_files(tmp_path / "data", {"a/x.png": 1, "b/x.png": 2})


def test_a_second_load_decodes_nothing(root, monkeypatch):
    load_directory(root)
    monkeypatch.delattr(layouts, "decode_images")
    assert list_contents(load_directory(root)) == BOTH


def test_changed_files_are_noticed_and_replace_the_entry(root):
    first, status = load_directory(root), (root / "a/x.png").stat()
    write_files(root, {"a/x.png": 3})
    os.utime(root / "a/x.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list_contents(load_directory(root)) == {"train": {3: "a", 2: "b"}}
    (root / "b").rename(root / "c")
    assert list_contents(load_directory(root)) == {"train": {3: "a", 2: "c"}}
    assert load_directory(root).fingerprint != first.fingerprint
    assert list_contents(first) == BOTH
    assert len(list(root.parent.glob("cache/data/*"))) == 1


def test_files_that_a_table_names_outside_its_directory_are_watched(root):
    table = write_files(root.parent / "table", {"t.csv": "path,label\n../data/a/x.png,a\n"})
    assert list_contents(load_directory(table)) == {"train": {1: "a"}}
    write_files(root, {"a/x.png": 3})
    assert list_contents(load_directory(table)) == {"train": {3: "a"}}


def test_the_fingerprint_survives_a_move(root):
    assert (
        load_directory(root).fingerprint
        == load_directory(shutil.move(root, root.parent / "moved")).fingerprint
    )


@pytest.mark.parametrize("at", [0, 20, 128, 5000, -60, -1])
@pytest.mark.parametrize("cut", [False, True])
def test_a_corrupt_entry_is_rebuilt(root, caplog, at, cut):
    load_directory(root)
    (entry,) = root.parent.glob("cache/data/*")
    whole = entry.read_bytes()
    damaged = bytearray(whole)
    damaged[at] ^= 1
    entry.write_bytes(whole[:at] if cut else damaged)
    assert list_contents(load_directory(root)) == BOTH
    assert entry.read_bytes() == whole and "damaged" in caplog.text


@pytest.mark.parametrize("blocked", ["cache", "cache/data"])
def test_a_cache_that_cannot_be_written_stops_nothing(root, blocked):
    write_files(root.parent, {blocked: "a file in the way"})
    assert list_contents(load_directory(root)) == BOTH


def test_runs_can_share_a_cache(root):
    with ThreadPoolExecutor(4) as threads:
        assert [list_contents(dataset) for dataset in threads.map(load_directory, [root] * 8)] == [
            BOTH
        ] * 8
