"""Stored programs are reused, and never when they could be the wrong ones."""

import functools
import importlib
import multiprocessing
import operator
import os
import pickle
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from tsr_jax.runtime import compilation, executable_cache, trace_cache
from tsr_jax.runtime.compilation import CompiledFunction

ONES = np.ones(3, np.float32)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a program as a new process would. Gives its sum, and the work that was needed."""
    monkeypatch.setenv("TSR_CACHE_DIR", str(tmp_path / "cache"))
    work, lower, compile_afresh = [], CompiledFunction._lower, compilation._compile
    monkeypatch.setattr(CompiledFunction, "_lower", lambda *a: work.append("trace") or lower(*a))
    monkeypatch.setattr(
        compilation, "_compile", lambda *a: work.append("xla") or compile_afresh(*a)
    )

    def call(build, *inputs, x=ONES):
        work.clear()
        return float(np.sum(CompiledFunction(build, *inputs)(x))), work.copy()

    return call


@pytest.fixture
def as_command(monkeypatch, tmp_path):
    """Enables the trace cache, and makes `tmp_path/package` the only code there is."""
    package = tmp_path / "package"
    package.mkdir()
    (package / "table.csv").write_text("1")
    monkeypatch.setattr(trace_cache, "PACKAGE", package)
    monkeypatch.setattr(trace_cache, "_list_module_files", list)
    monkeypatch.setattr(trace_cache, "_enabled_at", time.time() + 60)
    return package


def times(factor):
    return functools.partial, operator.mul, factor


def test_a_second_start_traces_but_does_not_compile(run):
    assert run(*times(2)) == (6, ["trace", "xla"])
    assert run(*times(2)) == (6, ["trace"])
    assert run(*times(3)) == (9, ["trace", "xla"])
    assert run(*times(3), x=ONES[:2]) == (6, ["trace", "xla"])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, lambda f: lambda x: jax.jit(f)(x)])
@pytest.mark.parametrize("array", [np.asarray, jax.numpy.asarray])
def test_large_constants_tell_programs_apart(run, wrap, array):
    def build(table):
        return wrap(lambda x: (x[0] * table)[15_000])

    for value, work in [(1, ["trace", "xla"]), (2, ["trace", "xla"]), (1, ["trace"])]:
        table = np.arange(30_000, dtype=np.float32)
        table[15_000] = value
        assert run(build, array(table)) == (value, work)
    assert jax.config.values["jax_embedded_constants_max_bytes"] == 1024


def test_an_edited_module_gives_the_new_result(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(trace_cache, "_enabled_at", time.time() + 60)
    for factor in (2, 10):
        (tmp_path / "my_layer.py").write_text(f"def build(): return lambda x: {factor} * x")
        module = importlib.reload(importlib.import_module("my_layer"))
        assert trace_cache.compute_key(module.build) is None
        assert run(module.build)[0] == 3 * factor


def test_a_command_skips_tracing_until_an_input_a_setting_or_a_file_changes(run, as_command):
    assert run(*times(ONES)) == (3, ["trace", "xla"])
    assert run(*times(ONES.copy())) == (3, [])
    assert run(*times(2 * ONES)) == (6, ["trace", "xla"])
    with jax.default_matmul_precision("highest"):
        assert "trace" in run(*times(ONES))[1]
    (as_command / "table.csv").write_text("22")
    assert run(*times(ONES)) == (3, ["trace"])
    assert run(*times(ONES)) == (3, [])


def test_trees_that_hold_functions_share_a_program(run):
    def build():
        return lambda tree: tree()

    for work in (["trace", "xla"], ["trace"]):
        tree = jax.tree_util.Partial(lambda x: 2 * x, ONES)
        assert run(build, x=tree) == (6, work)


def test_arguments_that_a_program_ignores_may_stand_anywhere(run):
    pair = ONES, 2 * ONES
    assert [run(lambda n=n: lambda x: x[n] + 0, x=pair)[0] for n in (0, 1)] == [3, 6]


def test_closures_bypass_the_trace_cache(run, as_command):
    assert [run(lambda n=n: lambda x: n * x)[0] for n in (1, 2)] == [3, 6]


def test_no_trace_entry_comes_from_a_process_that_may_hold_older_code(run, as_command):
    trace_cache.enable()
    (as_command / "table.csv").write_text("edited while it ran")
    run(*times(2))
    assert run(*times(2)) == (6, ["trace"])


def test_a_call_back_into_python_is_never_stored(run):
    def build(factor):
        return lambda x: jax.pure_callback(lambda a: factor * np.asarray(a), x, x)

    assert [run(build, factor) for factor in (1, 2)] == [(n, ["trace", "xla"]) for n in (3, 6)]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:50] + b[51:]])
def test_a_damaged_store_is_rebuilt(run, as_command, tmp_path, damage):
    run(*times(2))
    for path in (tmp_path / "cache" / "programs").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert run(*times(2)) == (6, ["trace", "xla"])
    assert run(*times(2)) == (6, [])


@pytest.mark.parametrize(
    "failing",
    [
        (executable_cache.serialize_executable, "deserialize_and_load"),
        (compilation, "TopologyDescription"),
    ],
)
def test_a_backend_that_cannot_load_or_has_no_topology_compiles(run, monkeypatch, failing):
    run(*times(2))
    monkeypatch.setattr(*failing, lambda *_: {}["absent"])
    assert run(*times(2)) == (6, ["trace", "xla"])


def test_the_store_is_bounded_and_cannot_fail(run, tmp_path, monkeypatch):
    monkeypatch.setattr(executable_cache, "MAX_ENTRIES", 2)
    for key in "abc":
        executable_cache.put(key, b"program")
    assert len(list((tmp_path / "cache" / "programs").iterdir())) == 2
    monkeypatch.setenv("TSR_CACHE_DIR", str(tmp_path))
    (tmp_path / "programs").write_text("a file is in the way")
    assert run(*times(2))[0] == 6


def test_other_devices_share_one_cache(tmp_path):
    script = """if True:
        import jax, numpy as np
        from tsr_jax.runtime.compilation import CompiledFunction
        for device in [*jax.devices(), *jax.devices()]:
            increment = CompiledFunction(lambda: lambda x: x + 1)
            result = increment(jax.device_put(np.ones(3, "f"), device))
            assert result.devices() == {device} and result.sum() == 6
    """
    for count in "21":
        settings = {"JAX_NUM_CPU_DEVICES": count, "TSR_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
    assert len(list((tmp_path / "programs").iterdir())) == 3


def test_a_prepared_program_is_not_compiled_again(monkeypatch):
    program = CompiledFunction(*times(5))
    program.precompile(jax.ShapeDtypeStruct((3,), np.float32))
    assert program(ONES).sum() == 15
    assert len(program._executables) == 1


def test_a_used_program_pickles():
    program = CompiledFunction(*times(2))
    program(ONES)
    assert pickle.loads(pickle.dumps(program))(ONES).sum() == 6


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_told_why_it_cannot_run():
    program = CompiledFunction(*times(2))
    program(ONES)
    forking = multiprocessing.get_context("fork")
    with forking.Pool(1) as pool, pytest.raises(RuntimeError, match="spawn"):
        pool.apply_async(program, [ONES]).get(timeout=60)
