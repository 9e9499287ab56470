"""The docs' samples run. Since they use every command, they also show what a command touches.

TSR_PAGES="README.md survey.md" chooses pages.
"""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pages
import pytest

from tsr_jax.cli.usage import COMMANDS
from tsr_jax.recipes import flags

SELECTED_PAGES = os.environ.get("TSR_PAGES", "").split() or list(pages.PAGES)
CHANGES = "creat|mkdir|mknod|rename|link|symlink|unlink|rmdir|truncate"
# strace also sees what compiled libraries do, which Python's audit hooks do not.
STRACE = ["strace", "-fqqy", "--seccomp-bpf", f"--trace=/^(socket|open|{CHANGES})(at2?)?$"]
SHARED = (
    ".npz",
    ".onnx",
    ".stablehlo",
    ".html",
    ".geojson",
    ".jpg",
    ".png",
    ".mp4",
    ".csv",
    ".osm",
)
needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")


@pytest.fixture(scope="module")
def docs_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("docs").resolve()
    work_directory, home, temporary, trace = (
        root / name for name in ("work", "home", "tmp", "trace")
    )
    home.mkdir()
    temporary.mkdir()
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "ORT_", "MPL"))}
    directories = {"HOME": home, "TMPDIR": temporary, "TSR_CACHE_DIR": work_directory / "cache"}
    settings = {"XLA_FLAGS": "--xla_backend_optimization_level=0", "MPLBACKEND": "agg"}
    settings["PYTHONWARNDEFAULTENCODING"] = "1"
    command = [
        sys.executable,
        Path(__file__).with_name("runner.py"),
        work_directory,
        *SELECTED_PAGES,
    ]
    command = [*STRACE, f"--output={trace}", *command] if shutil.which("strace") else command
    process = subprocess.run(
        command, env=inherited | directories | settings, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-5000:]
    return SimpleNamespace(
        root=work_directory, temporary=temporary, trace=trace, log=process.stderr
    )


@pytest.mark.parametrize("page", SELECTED_PAGES)
def test_the_samples_run(docs_run, page):
    failed = docs_run.root / f"{page}.failed"
    messages = [line for line in docs_run.log.splitlines() if line.startswith("tsr: ")]
    assert not failed.exists(), "\n".join([failed.read_text(), *messages])


@needs_strace
def test_no_command_opens_a_socket(docs_run):
    assert not re.findall(r".*\bsocket\(AF_(?!UNIX).*", docs_run.trace.read_text())


@needs_strace
def test_commands_write_only_in_their_own_directories(docs_run):
    calls = docs_run.trace.read_text()
    writing = re.findall(rf".*(?:O_WRONLY|O_RDWR|\b(?:{CHANGES})\w*\().*", calls)
    paths = {path for call in writing for path in re.findall(r'"(/[^"]*)"', call)}
    allowed = (
        str(docs_run.root),
        str(docs_run.temporary),
        "/dev/null",
        "/proc/self/task/",
    )  # threads' names
    assert any(path.startswith(str(docs_run.root / "cache")) for path in paths)
    assert not {
        path for path in paths if not path.startswith(allowed) and "__pycache__" not in path
    }
    assert not list(docs_run.temporary.iterdir())


def test_commands_keep_windows_rules(docs_run):
    violations = docs_run.root / "windows.failed"
    assert not violations.exists(), violations.read_text()


def test_shareable_outputs_hold_no_local_path(docs_run):
    outputs = [file for file in docs_run.root.glob("*.md/**/*") if file.suffix in SHARED]
    assert outputs
    for file in outputs:
        content = file.read_bytes()
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                content = b"".join(map(archive.read, archive.namelist()))
        for directory in (docs_run.root, pages.ROOT, sys.prefix):
            assert os.fsencode(directory) not in content, file


def test_every_command_is_run_by_some_page():
    steps = (step for page in pages.PAGES.values() for step in pages.parse_steps(page))
    assert {step.arguments[0] for step in steps if step.runs and step.arguments} >= set(COMMANDS)


@pytest.mark.parametrize("page", pages.PAGES)
def test_samples_that_are_not_run_still_parse(page):
    for step in pages.parse_steps(pages.PAGES[page]):
        if step.arguments and not step.runs:
            known = import_module(f"tsr_jax.cli.{step.arguments[0]}").FLAGS
            arguments, _ = flags.split_arguments(step.arguments[1:], known)
            flags.parse_flags(
                [(flag, "") for flag in arguments if "--flagfile=" not in flag], known
            )
        elif not step.arguments and not step.file:
            compile(step.text, page, "exec")


@pytest.mark.parametrize("page", pages.PAGES)
def test_samples_switch_telemetry_off_before_it_starts(page):
    before, *after = re.split(r"import .*\bonnxruntime", pages.PAGES[page].read_text("utf-8"))
    assert not after or 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"' in before


@pytest.mark.parametrize(
    "page", [*pages.PAGES.values(), pages.ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", _read_prose(page)):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", _read_prose(file), re.MULTILINE)
            slugs = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            assert anchor in slugs, f"{target}#{anchor}"


def _read_prose(page):
    return pages.BLOCK.sub("", page.read_text(encoding="utf-8"))
