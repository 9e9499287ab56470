import sys

import numpy as np
import pytest
from PIL import Image
from small_models import create_block_images

from tsr_jax.inference import input_pipeline
from tsr_jax.inference.predictions import Failure
from tsr_jax.main import main
from tsr_jax.runtime import workers

IMAGES = create_block_images(12)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "b").mkdir()
    for n, pixels in enumerate(IMAGES):
        Image.fromarray(pixels).save(tmp_path / ("b" if n > 5 else "") / f"{n:02}.png")
    (tmp_path / "03x.png").write_text("not a picture")
    (tmp_path / ".hidden.png").write_text("")
    (tmp_path / "notes.txt").write_text("")
    return tmp_path


@pytest.fixture
def worker_processes(monkeypatch):
    """Makes a few files worth two workers, and lists the workers."""
    processes, start = [], workers._start_executor
    monkeypatch.setattr(input_pipeline, "CHUNK_BYTES", 2 * input_pipeline.FILE_OVERHEAD_BYTES)
    monkeypatch.setattr(workers, "count_usable_cores", lambda: 3)

    def record_processes(worker_count):
        executor = start(worker_count)
        processes.extend(executor._processes.values() if executor else ())
        return executor

    monkeypatch.setattr(workers, "_start_executor", record_processes)
    return processes


def assert_read_in_order(directory):
    with input_pipeline.decode_images(directory, 32) as stream:
        items = list(stream)
    failure = items.pop(4)
    assert isinstance(failure, Failure) and failure.path == str(directory / "03x.png")
    np.testing.assert_array_equal([item.pixels for item in items], IMAGES)


def test_a_directory_is_searched_in_order(directory):
    assert_read_in_order(directory)


def test_workers_give_the_same_and_then_end(directory, worker_processes, monkeypatch):
    monkeypatch.setattr(
        input_pipeline, "_decode", None
    )  # so this process cannot have done the work
    assert_read_in_order(directory)
    assert [worker.exitcode is not None for worker in worker_processes] == [True, True]


def test_the_command_line_uses_workers(directory, worker_processes, capsys):
    assert main(["predict", "--nolocate", "--format=jsonl", str(directory)]) == 1
    assert len(capsys.readouterr().out.splitlines()) == len(IMAGES) + 1
    assert worker_processes


@pytest.mark.parametrize("python", ["false", "no-such-python"])
def test_workers_that_fail_only_cost_time(directory, worker_processes, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    assert_read_in_order(directory)


def test_workers_stay_a_bounded_way_ahead_and_end_with_the_reader(worker_processes):
    numbers = iter(range(10**9))
    with workers.map_in_processes(str, numbers, worker_count=1, buffer_size=3) as results:
        assert [next(results), next(results)] == ["0", "1"]
    assert next(numbers) == 4 and worker_processes[0].exitcode is not None


def test_an_iterator_may_reuse_one_file(tmp_path, worker_processes):
    def frames():
        for pixels in IMAGES:
            Image.fromarray(pixels).save(tmp_path / "frame.png")
            yield tmp_path / "frame.png"

    with input_pipeline.decode_images(frames(), 32) as items:
        np.testing.assert_array_equal([item.pixels for item in items], IMAGES)
