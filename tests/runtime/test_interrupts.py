import subprocess
import sys

import pytest

COMMAND = """if True:
    import gc, signal, sys
    from tsr_jax import main

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

    def interrupt(*_):
        gc.callbacks.clear()
        signal.raise_signal(signal.SIGINT)
        len("")

    def in_callback():
        gc.callbacks.append(interrupt)
        gc.collect()

    def in_finalizer():
        type("Doomed", (), {"__del__": interrupt})()

    def in_import():
        try:
            interrupt()
        except KeyboardInterrupt as error:
            raise ImportError("initialization failed") from error

    main.dispatch_command = lambda arguments: globals()[arguments[0]]() or print("ran on")
    main.run_process()
"""


@pytest.mark.parametrize("context", ["in_callback", "in_finalizer", "in_import"])
def test_ctrl_c_is_never_lost(context):
    process = subprocess.run(
        [sys.executable, "-c", COMMAND, context], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout, process.stderr.strip()) == (130, "", "Interrupted.")


def test_the_exit_that_sigterm_raises_is_never_lost():
    script = COMMAND.replace("signal.raise_signal(signal.SIGINT)", "sys.exit(143)")
    process = subprocess.run([sys.executable, "-c", script, "in_callback"], capture_output=True)
    assert (process.returncode, process.stdout) == (143, b"")
