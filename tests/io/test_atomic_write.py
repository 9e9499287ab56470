import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tsr_jax.errors import UserError
from tsr_jax.io import atomic_write, temporary_files
from tsr_jax.io.atomic_write import write_atomically, write_text
from tsr_jax.io.cache import get_cache_dir


def read_contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def make_directory(path, *names, then=None):
    with write_atomically(path) as partial:
        partial.mkdir()
        for name in names:
            (partial / name).write_text(name)
        if then:
            raise then


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "Full"), UserError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_keeps_the_old_file_or_directory(tmp_path, failure, seen):
    write_text(tmp_path / "file", "old")
    make_directory(tmp_path / "directory", "old")
    with pytest.raises(seen), write_atomically(tmp_path / "file") as partial:
        partial.write_text("half")
        raise failure
    with pytest.raises(seen):
        make_directory(tmp_path / "directory", "half", then=failure)
    assert read_contents(tmp_path) == {"file": "old", "directory/old": "old"}


def test_a_directory_replaces_a_directory_but_a_file_does_not(tmp_path):
    make_directory(tmp_path / "directory", "old")
    make_directory(tmp_path / "directory", "new")
    with pytest.raises(UserError, match="Cannot write"):
        write_text(tmp_path / "directory", "text")
    assert read_contents(tmp_path) == {"directory/new": "new"}
    atomic_write.remove_atomically(tmp_path / "directory")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_links", [True, False])
def test_without_replace_the_first_stays(tmp_path, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", lambda *_: os.mkdir(tmp_path / "no" / "links"))  # noqa: PTH102
    write_text(tmp_path / "file", "first", replace=False)
    with pytest.raises(FileExistsError):
        write_text(tmp_path / "file", "second", replace=False)
    with pytest.raises(UserError):
        write_text(tmp_path / "file" / "inside", "text", replace=False)
    assert read_contents(tmp_path) == {"file": "first"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs links, modes and pipes")
def test_links_modes_and_pipes_stay_what_they_are(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "private").read_text() == "new"
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    with write_atomically(tmp_path / "pipe") as path:
        assert path.is_fifo()


def test_windows_rules(tmp_path, monkeypatch):
    """A scanner holds a new file for a moment, and only a handle that writes can be flushed."""
    refusals, replace = [PermissionError()] * 2, Path.replace

    def hesitant(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(Path, "replace", hesitant)
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.write(descriptor, b""))
    make_directory(tmp_path / "directory", "file")
    assert read_contents(tmp_path) == {"directory/file": "file"}


def test_what_a_killed_process_leaves_is_cleared(tmp_path, monkeypatch):
    indices = out, cache, temporary = [tmp_path / name for name in ("out", "cache", "temporary")]
    temporary.mkdir()
    monkeypatch.setenv("TSR_CACHE_DIR", str(cache))
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    killed = f"""if True:
        import os, pathlib
        from tsr_jax.io import atomic_write, cache, temporary_files
        with (
            atomic_write.write_atomically(pathlib.Path({str(out / "a.txt")!r})) as first,
            atomic_write.write_atomically(cache.get_cache_dir() / "data" / "b") as second,
            temporary_files.create_scratch_directory() as third,
        ):
            first.touch(), second.touch(), (third / "c").touch(), os._exit(0)
    """
    subprocess.run([sys.executable, "-c", killed], check=True)
    assert all(list(index.rglob(".partial-*")) for index in indices)
    write_text(out / "other.txt", "text")
    get_cache_dir()
    assert not list(tmp_path.rglob(".partial-*"))


def test_work_in_progress_and_the_users_files_are_kept(tmp_path):
    elsewhere = ".partial-tsr-00000000-99999999-0123456789ab"
    kept = {temporary_files.make_temporary_path(tmp_path).name, elsewhere, ".partial-notes.txt"}
    for name in [*kept, f"{elsewhere}.old"]:
        (tmp_path / name).touch()
        if name != elsewhere:
            os.utime(tmp_path / name, (0, 0))
    temporary_files.remove_abandoned_files.cache_clear()
    temporary_files.remove_abandoned_files(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == kept
