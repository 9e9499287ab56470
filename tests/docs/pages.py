"""The samples in the README and docs, as steps to take.

A `sh` block gives its `tsr` and `./run.sh COMMAND` lines, and a `python` block its code. A block
that starts with a comment such as `# network.py` is that file. `<!-- not run: why -->` above a
block keeps it from running.
"""

import re
import shlex
import textwrap
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCK = re.compile(r"(<!-- not run.*-->\s*)?^ *```(\w*)\n((?s:.*?))^ *```", re.MULTILINE)
FILE_NAME = re.compile(r"# ([\w./-]+\.(?:py|toml|flags|txt|csv|yaml))(?::.*)?\n")


@dataclass(frozen=True)
class Step:
    line: int
    runs: bool
    text: str  # a command's line, Python code, or a file's content
    arguments: list[str] | None = None  # of `tsr`
    file: str | None = None  # where the text, or the command's output, is saved


def parse_steps(page):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        runs, language, body = not block[1], block[2], textwrap.dedent(block[3])
        line = text.count("\n", 0, block.start(3))
        if named := FILE_NAME.match(body):
            yield Step(line, runs, body, file=named[1])
        elif language == "python":
            yield Step(line, runs, body)
        elif language in ("sh", "bash"):
            for command in body.replace("\\\n", " ").splitlines():
                for arguments, file in _parse_tsr_calls(command):
                    yield Step(line, runs, command, arguments, file)


def _parse_tsr_calls(line):
    tokens = shlex.split(line, comments=True)
    for _, command in groupby(tokens, lambda token: token in ("&&", ";", "|")):
        command = list(command)
        starts = [index for index, token in enumerate(command) if token in ("tsr", "./run.sh")]
        if (
            starts
            and (remainder := command[starts[0] + 1 :])
            and remainder[0] not in ("test", "setup")
        ):
            arguments = list(takewhile(lambda token: token != ">", remainder))
            yield arguments, remainder[-1] if ">" in remainder else None
