import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from PIL import Image

from tsr_jax.runtime.threads import ThreadPool

LATE_THREAD = """if True:
    import sys, threading
    import tsr_jax

    def work():
        threading.main_thread().join()
        print(len(tsr_jax.load_detector().detect(sys.argv[1])))
        print(len(tsr_jax.load().predict([sys.argv[1]] * 70, locate=False)))

    threading.Thread(target=work).start()
"""


def test_a_thread_that_outlives_the_main_one_gets_results(tmp_path):
    Image.new("RGB", (400, 300)).save(photo := tmp_path / "photo.png")
    process = subprocess.run(
        [sys.executable, "-c", LATE_THREAD, photo], capture_output=True, text=True, timeout=120
    )
    assert (process.returncode, process.stdout.split()) == (0, ["1", "70"]), process.stderr


def test_results_come_in_order_and_errors_reach_the_caller():
    with ThreadPool(3) as pool:
        assert list(pool.map(abs, range(0, -50, -1), buffersize=4)) == list(range(50))
        with pytest.raises(ZeroDivisionError):
            pool.submit(divmod, 1, 0).result()


def test_cancelling_drops_only_the_work_that_has_not_started():
    pool, started, release = ThreadPool(1), threading.Event(), threading.Event()
    first, second = pool.submit(lambda: started.set() or release.wait()), pool.submit(int)
    started.wait()
    pool.shutdown(wait=False, cancel_futures=True)
    release.set()
    pool.shutdown(cancel_futures=True)
    assert first.result() and second.cancelled()


def test_an_idle_thread_keeps_nothing_of_its_last_work():
    pixels, freed = np.zeros(3), threading.Event()
    weakref.finalize(pixels, freed.set)
    with ThreadPool(1) as pool:
        pool.submit(len, pixels).result()
        del pixels
        assert freed.wait(10)
