"""run.sh, with stand-ins for uv and for Python that note what they are asked."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs bash")

ROOT = Path(__file__).parents[1]
UV = """#!/bin/bash
case $1 in
python) [[ ! -e $STAGE/no-python ]] ;;
venv)
    echo venv >>"$STAGE/log"
    mkdir -p "${!#}/bin"
    ln -s "${PYTHON:-$STAGE/python3.14}" "${!#}/bin/python"
    printf '#!/bin/sh\necho tsr "$@"' >"${!#}/bin/tsr" && chmod +x "${!#}/bin/tsr" ;;
pip) echo "${!#}" >>"$STAGE/log" && [[ ! -e $STAGE/offline ]] ;;
esac
"""
PYTHON = """#!/bin/bash
if [[ $1 == -I ]]; then [[ {version} == "$5".* ]] && echo "$(readlink -f "$0")" {version}
elif [[ $3 == install ]]; then
    echo fetch uv >>"$STAGE/log"; mkdir -p "$6/bin"; cp "$STAGE/uv" "$6/bin"
fi
"""
USE, DEV = ".[export,tensorboard]", ".[export,tensorboard,gather,osm,ray,dev]"


class Stage:
    """A checkout on a machine that has only Python 3.15 on its path."""

    def __init__(self, directory):
        self.directory, self.checkout = directory, directory / "my checkout"
        self.checkout.mkdir()
        for name in ("run.sh", ".python-version", "pyproject.toml", "requirements.txt"):
            shutil.copy(ROOT / name, self.checkout)
        self.script("uv", UV)
        self.python("bin/python3", "3.15.1")
        self.python("python3.14", "3.14.8")
        for tool in ("bash", "cat", "chmod", "cksum", "cp", "dirname", "ln", "mkdir", "readlink"):
            (directory / "bin" / tool).symlink_to(shutil.which(tool))
        for tool in ("rm", "tee", "tr"):
            (directory / "bin" / tool).symlink_to(shutil.which(tool))

    def script(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def python(self, name, version):
        return self.script(name, PYTHON.replace("{version}", version))

    def run(self, *arguments, fails_with=None, **settings):
        """The set-up steps that were taken."""
        log = self.script("log", "")
        settings |= {"PATH": self.directory / "bin", "STAGE": self.directory}
        settings = {name: os.fspath(value) for name, value in settings.items()}
        command = [self.checkout / "run.sh", *arguments]
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
        assert bool(done.returncode) == (fails_with is not None), done.stderr
        assert (fails_with or "") in done.stderr
        self.output = done.stdout
        return log.read_text().splitlines()


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


def test_it_installs_once(stage):
    assert stage.run("predict", "a b.png") == ["fetch uv", "venv", USE]
    assert stage.output == "tsr predict a b.png\n"
    assert stage.run() == []
    assert stage.run("setup") == [DEV]
    assert stage.run("test") == stage.run("--help") == []


def test_nothing_is_installed_after_setup_until_the_requirements_change(stage):
    stage.script("bin/uv", UV)
    assert stage.run("setup") == ["venv", DEV]
    assert stage.run("--help") == []
    stage.script("my checkout/requirements.txt", "more")
    assert stage.run("--help") == [USE]


@pytest.mark.parametrize("change", ["old", "updated", "gone", "moved", "chosen"])
def test_a_stale_environment_is_rebuilt(stage, change):
    stage.run("setup")
    python, settings = stage.checkout / ".venv/bin/python", {}
    if change in ("old", "gone"):
        python.unlink()
        python.symlink_to(stage.python("older", "3.11.7") if change == "old" else "nowhere")
    elif change == "updated":
        stage.python("python3.14", "3.14.9")
    elif change == "moved":
        stage.checkout = stage.checkout.rename(stage.directory / "elsewhere")
    else:
        settings = {"PYTHON": stage.python("another", "3.14.8")}
    assert stage.run("setup", **settings) == ["venv", DEV]
    assert stage.run("setup", **settings) == []


def test_without_the_right_python_it_says_so_and_deletes_nothing(stage):
    kept = stage.script("my checkout/.venv/kept", "")
    assert stage.run(PYTHON="python3", fails_with="Python 3.14 is needed") == []
    stage.script("no-python", "")
    assert stage.run(fails_with="Python 3.14 is needed") == ["fetch uv"]
    assert kept.exists()


def test_a_failed_install_is_tried_again(stage):
    offline = stage.script("offline", "")
    stage.run("setup", fails_with="")
    offline.unlink()
    assert stage.run("setup") == [DEV]
