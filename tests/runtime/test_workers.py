import os
import signal
import subprocess
import sys

import psutil
import pytest

from tsr_jax.runtime.workers import map_in_processes

SCRIPT = """if True:
    import os, signal, time
    from tsr_jax.runtime.workers import map_in_processes

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    with map_in_processes(lambda _: os.getpid(), range(9), 2, 4) as results:
        try:
            print(next(results), flush=True)
            time.sleep(100)
        except KeyboardInterrupt:
            pass
"""


@pytest.mark.skipif(os.name != "posix", reason="uses process groups")
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_workers_ignore_the_working_directory_and_end_with_their_parent(stop_signal, tmp_path):
    for name in ("pickle", "random", "signal"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported from the directory')")
    (script := tmp_path / "bin/script.py").parent.mkdir()
    script.write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, script], cwd=tmp_path, process_group=0, **pipes
    ) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        assert worker.pid != parent.pid
        (os.killpg if stop_signal == signal.SIGINT else os.kill)(parent.pid, stop_signal)
        _, errors = parent.communicate(timeout=60)  # returns once the workers close the pipes
    assert "Traceback" not in errors and "imported" not in errors


def test_a_chunk_whose_worker_dies_runs_in_this_process():
    parent_id = os.getpid()

    def negate(number):
        return -number if os.getpid() == parent_id or number < 2 else os._exit(1)

    with map_in_processes(negate, range(9), 1, 3) as results:
        assert list(results) == list(range(0, -9, -1))


def test_an_error_reaches_the_caller():
    with map_in_processes(int, ["1", "x"], 1, 2) as results, pytest.raises(ValueError, match="'x'"):
        list(results)
