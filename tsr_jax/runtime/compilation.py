"""Functions that are compiled once, and cached on disk for later processes.

An executable's key covers all of the compiler's input: the lowered text with every constant, the
options and the machine. No caller writes a key, so none can omit something.
"""

import functools
import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import jaxlib
from jax.experimental.topologies import TopologyDescription
from jax.interpreters.partial_eval import dce_jaxpr
from jax.stages import Compiled, Lowered

from tsr_jax import backends
from tsr_jax.runtime import executable_cache, trace_cache
from tsr_jax.runtime.threads import ThreadPool, run_in_background
from tsr_jax.runtime.workers import count_usable_cores

_EMBEDDING_OPTION = "jax_embedded_constants_max_bytes"
# A hidden constant, a call back into Python, or a library that only tracing would load.
_NOT_SELF_CONTAINED = re.compile(r"jax\.const\b|custom_call @\w*(callback|ffi)")

_tracing_lock = threading.RLock()
_owner_pid: int | None = None  # the process that ran the first program


class CompiledFunction:
    """The function that `build(*inputs)` returns, compiled once for each shape of its arguments.

    The function may be plain, or from `jax.jit` or `jax.pmap`. It takes arrays and trees of them,
    by position. If `build` is a top-level function and `inputs` pickle, a later `tsr` command does
    not even call `build`, which is where slow imports belong. Others are traced each time.
    `fast_compile` trades run time for compile time, for a program that runs only a few times.
    """

    def __init__(
        self, build: Callable[..., Callable[..., Any]], *inputs: object, fast_compile: bool = False
    ) -> None:
        self._build, self._inputs, self._fast_compile = build, inputs, fast_compile
        self._executables: dict[object, Future[Compiled]] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        refuse_forked_process()
        signature = _get_signature(arguments)
        if signature not in self._executables:
            with self._lock:  # or concurrent callers would each compile
                if signature not in self._executables:
                    ready: Future[Compiled] = Future()
                    ready.set_result(self._load_or_compile(arguments))
                    self._executables[signature] = ready
        return self._executables[signature].result()(*arguments)

    def precompile(self, *arguments: Any) -> None:
        """Start compiling in the background. `jax.ShapeDtypeStruct`s may stand for the arrays."""
        refuse_forked_process()
        with self._lock:
            if (signature := _get_signature(arguments)) not in self._executables:
                self._executables[signature] = run_in_background(
                    lambda: self._load_or_compile(arguments)
                )

    def __reduce__(self) -> tuple[Any, ...]:
        create = functools.partial(CompiledFunction, fast_compile=self._fast_compile)
        return create, (self._build, *self._inputs)

    def _load_or_compile(self, arguments: tuple[Any, ...]) -> Compiled:
        options = backends.get_compiler_options(self._fast_compile)
        machine = _describe_machine() if executable_cache.is_usable() else None
        if machine is None:
            return _compile(self._lower(arguments)[0], options)
        with _tracing_lock:  # which changes a setting
            settings = sorted((name, str(value)) for name, value in jax.config.values.items())
        leaves, inputs = jax.tree.flatten((arguments, {}))
        context = repr((machine, options, settings, [_get_placement(leaf) for leaf in leaves]))
        trace_key = trace_cache.compute_key((self._build, self._inputs, inputs, context))
        if trace_key and (entry := executable_cache.get(trace_key)):
            key, outputs, stamps = entry
            if trace_cache.is_unchanged(stamps) and (
                cached := executable_cache.load_executable(key, inputs, outputs)
            ):
                return cached
        lowered, interface = self._lower(arguments)
        text = lowered.as_text()
        if _NOT_SELF_CONTAINED.search(text):
            return _compile(lowered, options)
        key = f"program-{hashlib.sha256((text + interface + context).encode()).hexdigest()}"
        if not (
            program := executable_cache.load_executable(key, lowered.in_tree, lowered.out_tree)
        ):
            program = _compile(lowered, options)
            executable_cache.save_executable(key, program)
        if trace_key and (stamps := trace_cache.stamp_code()):
            executable_cache.put(trace_key, (key, lowered.out_tree, stamps))
        return program

    def _lower(self, arguments: tuple[Any, ...]) -> tuple[Lowered, str]:
        """Return the lowered program, and what its text omits: used arguments and JAX types.

        Large constants are put in the text, where JAX would pass them as hidden arguments. That
        also lets the compiler transpose and combine weights once, and not at each call.
        """
        with _tracing_lock:
            previous = jax.config.values[_EMBEDDING_OPTION]
            jax.config.update(_EMBEDDING_OPTION, -1)
            try:
                function: Any = self._build(*self._inputs)
                staged = function if hasattr(function, "trace") else jax.jit(function)
                traced = staged.trace(*arguments)
                lowered = traced.lower()
            finally:
                jax.config.update(_EMBEDDING_OPTION, previous)
        _, used = dce_jaxpr(traced.jaxpr, True)
        return lowered, repr((used, jax.tree.leaves((lowered.args_info, lowered.out_info))))


@functools.cache
def get_core_executor() -> ThreadPool:
    """XLA spreads one small program poorly over the cores, so each is given its own to run.

    The threads persist, since a thread's first call takes as long as a small network's batch.
    """
    return ThreadPool(count_usable_cores())


def _compile(lowered: Lowered, options: dict[str, Any]) -> Compiled:
    return run_in_background(lambda: lowered.compile(options)).result()


def _get_signature(arguments: tuple[Any, ...]) -> object:
    leaves, tree = jax.tree.flatten(arguments)
    return tree, *((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)


def _get_placement(leaf: Any) -> object:
    sharding = getattr(leaf, "sharding", None)
    mesh = getattr(sharding, "mesh", None)
    return jax.typeof(leaf), sharding, mesh and [device.id for device in mesh.devices.flat]


def _describe_machine() -> tuple[object, ...] | None:
    """Return what compiled code depends on, or None for a backend without a topology."""
    devices = jax.devices()
    try:
        topology = TopologyDescription(devices).serialize()
    except Exception:  # each plugin raises another type
        return None
    prefixes = ("XLA_", "LIBTPU_", "FLAX_", backends.BACKEND_VARIABLE)
    return (
        (sys.version, jax.__version__, jaxlib.__version__, devices[0].client.platform_version),
        (topology, [(device.id, device.device_kind) for device in devices], os.process_cpu_count()),
        sorted(item for item in os.environ.items() if item[0].startswith(prefixes)),
    )


def refuse_forked_process() -> None:
    global _owner_pid
    _owner_pid = _owner_pid or os.getpid()
    if _owner_pid != os.getpid():
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX would hang in it. Start "
            'workers with multiprocessing.get_context("spawn") or "forkserver".'
        )
