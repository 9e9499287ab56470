"""A user's function or module: imported only when named, traced, and fingerprinted."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flax
import jax
import numpy as np
import optax
from flax import linen as nn

import tsr_jax
from tsr_jax.errors import UserError
from tsr_jax.models.fingerprint import Fingerprint

TRIAL_BATCH, TRIAL_CLASSES = 8, 43
_MODULE_PREFIX = "tsr_user_"
_RELEASE_INDEPENDENT = ("network", "loss", "transform")  # flags whose trace no release may change


@dataclass(frozen=True)
class UserFile:
    path: Path
    source: bytes  # as it was read, whatever has happened to the file since
    name: str  # of the object in it


@dataclass(frozen=True)
class UserCode:
    flag: str  # one of CODE_SETTINGS
    origin: UserFile | Any  # or the object itself
    trace_digest: str = ""  # set by `trace`

    @property
    def value(self) -> Any:
        if isinstance(file := self.origin, UserFile):
            return getattr(_import_source(file.path, file.source), file.name)
        return self.origin

    @property
    def name(self) -> str:
        """Without directories, so that the file may move and no path is shared."""
        if isinstance(file := self.origin, UserFile):
            return f"{file.path.name}:{file.name}"
        return f"object:{self._definition.__name__}"

    @property
    def fingerprint(self) -> Fingerprint:
        file = _compute_sha256(self.origin.source) if isinstance(self.origin, UserFile) else None
        libraries = [jax, flax, optax] + ([] if self.flag in _RELEASE_INDEPENDENT else [tsr_jax])
        versions = [f"{library.__name__} {library.__version__}" for library in libraries]
        return Fingerprint(file, self.trace_digest, ", ".join([*versions, jax.default_backend()]))

    def create_module(self, num_classes: int, **network_args: Any) -> nn.Module:
        """Call the network's constructor, or clone it if it is an instance."""
        value = self.value
        constructor = value.clone if isinstance(value, nn.Module) else value
        module = constructor(**network_args, num_classes=num_classes)
        if not isinstance(module, nn.Module):
            raise TypeError("it must be a Linen module; wrap NNX with nnx.bridge.to_linen")
        return module

    def trace(self, trial: Callable[[UserCode], Any]) -> UserCode:
        """Trace `trial(self)` without running it, and return a copy with the jaxpr's digest.

        Unlike the file's digest, it covers imported helpers and objects that have no file.
        """
        with jax.default_matmul_precision("highest"), jax.enable_x64(False):
            traced = jax.make_jaxpr(lambda: trial(self))()
        text = re.sub(r" at 0x[0-9a-f]+| at \S+:\d+", "", str(traced))
        digest = _compute_sha256(text.encode(), *_iterate_constants(traced))
        return dataclasses.replace(self, trace_digest=digest)

    @contextlib.contextmanager
    def attribute_errors(self) -> Iterator[None]:
        """Convert an exception to a `UserError` that quotes the user's own line."""
        try:
            yield
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            file, _ = self._locate_definition()
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
            location = f"{file}, line {frames[-1].lineno}: {frames[-1].line}" if frames else ""
            cause = "".join(traceback.format_exception_only(error)).strip()
            raise self.create_error(cause, location) from error

    def require_shape(self, description: str, result: Any, shape: tuple[Any, ...]) -> None:
        if (actual := getattr(result, "shape", None)) != shape:
            got = f"a {type(result).__name__}" if actual is None else f"shape {list(actual)}"
            raise self.create_error(
                f"It must return {description} of shape {list(shape)}, but gave {got}."
            )

    def create_error(self, cause: str, location: str = "") -> UserError:
        """`location` defaults to the line of the definition."""
        file, line = self._locate_definition()
        location = location or (f"{file}, line {line}" if line else file)
        return UserError(f"--{self.flag}={self.name} failed in {location}\n{cause}")

    @property
    def _definition(self) -> Any:
        """The function inside a partial or a jit, or the class of an instance."""
        value = inspect.unwrap(getattr(self.value, "func", self.value))
        return value if hasattr(value, "__name__") else type(value)

    def _locate_definition(self) -> tuple[str, int | None]:
        file, line = "its definition", None
        with contextlib.suppress(Exception, SystemExit):
            definition = self._definition
            line = (
                getattr(definition, "__firstlineno__", None) or definition.__code__.co_firstlineno
            )
            file = inspect.getfile(definition)
        if not isinstance(self.origin, UserFile):
            return file, line
        is_own = self._definition.__module__.startswith(_MODULE_PREFIX)
        return str(self.origin.path), line if is_own else None


class _UnimportedCode(UserCode):
    """Locates errors in a file whose import fails, without importing it again."""

    def _locate_definition(self) -> tuple[str, int | None]:
        return str(self.origin.path), None


def import_code(flag: str, given: Any) -> UserCode:
    """Import the value of `--flag`: "FILE.py:name", a `UserFile` or the object itself."""
    code = UserCode(flag, _read_file(flag, given) if isinstance(given, str) else given)
    if isinstance(file := code.origin, UserFile):
        with _UnimportedCode(flag, file).attribute_errors():
            module = _import_source(file.path, file.source)
        if not hasattr(module, file.name):
            defined = [
                name
                for name, value in vars(module).items()
                if getattr(value, "__module__", None) == module.__name__
            ]
            raise UserError(
                f"--{flag}={code.name}: {file.path} has no {file.name}. It defines: "
                f"{', '.join(defined) or 'nothing'}."
            )
    return code


def load_code(flag: str, given: Any, trial: Callable[[UserCode], Any]) -> UserCode:
    """Import `given`, and trace `trial` on it."""
    return import_code(flag, given).trace(trial)


def _iterate_constants(traced: Any) -> Iterator[bytes]:
    """Yield the arrays that a jaxpr's text omits."""
    arrays = list(getattr(traced, "consts", ()))
    for equation in getattr(traced, "jaxpr", traced).eqns:
        arrays += [operand.val for operand in equation.invars if hasattr(operand, "val")]
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _iterate_constants(inner)
    for array in arrays:
        is_key = jax.dtypes.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key)
        yield np.asarray(jax.random.key_data(array) if is_key else array).tobytes()


def _read_file(flag: str, given: str) -> UserFile:
    file, _, name = given.rpartition(":")
    if not (file.lower().endswith(".py") and name.isidentifier()):
        builtin = "lenet, zoomnet or " if flag == "network" else ""
        raise UserError(
            f"--{flag}={given} must be {builtin}FILE.py:NAME, such as mine.py:my_{flag}."
        )
    path = Path(file).expanduser().absolute()
    try:
        return UserFile(path, path.read_bytes(), name)
    except OSError as error:
        raise UserError(f"--{flag}={given}: cannot read {file}: {error.strerror}.") from error


@functools.cache
def _import_source(path: Path, source: bytes) -> types.ModuleType:
    """Execute `source`, because Python's bytecode cache can miss an edit within one second."""
    module = types.ModuleType(_MODULE_PREFIX + _compute_sha256(bytes(path), source)[:16])
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look it up there
    previous = sys.path[:], sys.dont_write_bytecode
    sys.path.insert(0, str(path.parent))  # so that it can import sibling files
    sys.dont_write_bytecode = True
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    finally:
        sys.path[:], sys.dont_write_bytecode = previous
    return module


def _compute_sha256(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()
