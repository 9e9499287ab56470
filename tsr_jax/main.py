"""The `tsr` command: dispatches, and converts a `UserError` to a message and an exit status."""

import atexit
import gc
import glob
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import tsr_jax
from tsr_jax.cli import usage
from tsr_jax.errors import UserError, format_suggestion
from tsr_jax.io.cache import get_cache_dir
from tsr_jax.recipes import flags
from tsr_jax.runtime import interrupts, trace_cache

USAGE_ERROR, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


def dispatch_command(arguments: Sequence[str]) -> int:
    first, *rest = arguments or ["train"]
    if first in ("--version", "version"):
        print(f"tsr_jax {tsr_jax.__version__}")
        return 0
    if first == "help" and rest:
        first, rest = rest[0], ["--help"]
    elif first in ("--help", "-h", "help"):
        print(usage.format_overview())
        return 0
    elif first.startswith("-"):
        first, rest = "train", list(arguments)
    if first not in usage.COMMANDS:
        raise UserError(
            f"There is no command '{first}'.{format_suggestion(first, usage.COMMANDS)}\n"
            f"The commands are {', '.join(usage.COMMANDS)}."
        )
    command = import_module(f"tsr_jax.cli.{first}")
    if {"--help", "-h", "--helpfull"} & set(rest):
        print(usage.format_command_help(command, full="--helpfull" in rest))
        return 0
    flag_arguments, positional = flags.split_arguments(rest, command.FLAGS)
    # Or matplotlib would make two directories in the user's home.
    os.environ.setdefault("MPLCONFIGDIR", str(get_cache_dir() / "matplotlib"))
    return command.run(
        flag_arguments, _expand_wildcards(positional) if sys.platform == "win32" else positional
    )


def _expand_wildcards(positional: list[str]) -> list[str]:
    """Windows' shells leave * and ? to the program. No name there can hold them, but [ it can."""
    matches = (sorted(glob.glob(p.replace("[", "[[]"))) or [p] for p in positional)  # noqa: PTH207
    return [name for names in matches for name in names]


def main(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    try:
        status = dispatch_command(arguments)
        print(end="", flush=True)  # so that a closed pipe shows here
        return status
    except BrokenPipeError:
        return PIPE_CLOSED
    except (KeyboardInterrupt, Exception) as error:
        if interrupts.is_interrupt(error):
            print("\nInterrupted.", file=sys.stderr)
            return INTERRUPTED
        if (message := _explain_error(error)) is None:
            raise
    print(f"tsr: {message}", file=sys.stderr)
    return USAGE_ERROR


def _explain_error(error: BaseException) -> str | None:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}\nCheck the path, its permissions and the free space on its disk."
    exhausted = isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" in str(error)
    if exhausted or isinstance(error, MemoryError):
        return (
            "Out of memory. Lower --batch_size, --image_size, --conv_widths, --dense_widths, "
            "--noisy_copies or --drawn_pictures."
        )
    return None


def run_process() -> None:
    """`main`, with the settings that belong to a whole process."""
    trace_cache.enable()
    interrupts.preserve_interrupts()
    # Importing JAX makes many objects and no garbage; by default it is searched again and again.
    gc.set_threshold(100_000)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tsr_jax").setLevel(logging.INFO)
    # Pillow's remarks on odd metadata name its own source, and not the image.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # For a file or a pipe, Windows would choose a code page that lacks most names' letters.
        local = sys.stdout.isatty()
        sys.stdout.reconfigure(encoding=None if local else "utf-8", errors="backslashreplace")
    status = 1  # of an exception that escapes
    # Registered first, so it runs after the libraries' own exit handlers and threads. All that it
    # skips is the freeing of every object, which is slow once JAX is loaded.
    atexit.register(lambda: _exit(status))
    try:
        status = main(sys.argv[1:])
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    # JAX's own exit handler would wait for a host that has gone.
    if status and (hosts := sys.modules.get("jax.distributed")) and hosts.is_initialized():
        _exit(status)


def _exit(status: int) -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


if __name__ == "__main__":
    run_process()
