"""The run directory's plain files: settings, environment, history and final metrics. No JAX."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_bytes

CONFIG = "config.json"
ENVIRONMENT = "environment.json"
HISTORY = "history.json"
METRICS = "metrics.json"
REPORT = "report.html"
CODE = "code"  # copies of the user's files, which nothing imports


@dataclass(frozen=True)
class Run:
    config: Config
    history: list[dict[str, Any]]  # a row an epoch
    metrics: dict[str, Any]  # empty until the run has finished
    environment: dict[str, Any]


def is_run(directory: str | Path) -> bool:
    """False for an empty name, which would be the working directory."""
    return bool(directory) and Path(directory, CONFIG).expanduser().is_file()


def read_run(workdir: str | Path) -> Run:
    directory = Path(workdir).expanduser()
    if not (directory / CONFIG).is_file():
        raise UserError(f"{workdir} is not a run directory: it has no {CONFIG}. Give a --workdir.")
    return Run(
        parse_stored_config(_read_json(directory / CONFIG, dict), directory / CONFIG),
        _read_json(directory / HISTORY, list),
        _read_json(directory / METRICS, dict),
        _read_json(directory / ENVIRONMENT, dict),
    )


def parse_stored_config(settings: dict[str, Any], source: Path) -> Config:
    """Settings as `Config.to_dict` gave them. One that was added since takes its default."""
    defaults = Config().to_dict()
    if unknown := settings.keys() - defaults.keys():
        raise UserError(
            f"{source} has settings that this release lacks ({', '.join(sorted(unknown))}). "
            "Upgrade tsr_jax."
        )
    for name, value in settings.items():
        if isinstance(value, str) != isinstance(defaults[name], str):
            raise UserError(f"{source} holds a setting that cannot be used: {name}={value!r}.")
    try:
        return Config().replace(**settings)
    except (UserError, TypeError) as error:
        raise UserError(f"{source} holds a setting that cannot be used: {error}") from error


def _read_json(path: Path, kind: type) -> Any:
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        return kind()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError, RecursionError:
        value = None
    rows = value if isinstance(value, list) else []
    if not isinstance(value, kind) or not all(isinstance(row, dict) for row in rows):
        raise UserError(f"{path} is damaged. Repeat the run's train command to write it again.")
    return value


def write_json(path: Path, value: Any) -> None:
    """Write JSON, unless the file holds it already: a finished run may be read-only."""
    text = (json.dumps(value, indent=1) + "\n").encode()
    with explain_write_errors(path.parent):
        if not (path.is_file() and path.read_bytes() == text):
            write_bytes(path, text)


@contextlib.contextmanager
def explain_write_errors(workdir: Path) -> Iterator[None]:
    """Explain a failure to write in the run directory."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write in {workdir}: {error.strerror or error}. Earlier checkpoints are "
            "intact. Free space or allow writing and repeat the command, or give another --workdir."
        ) from error
