import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsr_jax.inference import frame_batches
from tsr_jax.runtime.compilation import get_core_executor
from tsr_jax.runtime.workers import count_usable_cores


def make_frame(side):
    return None if side is None else np.broadcast_to(np.uint8(0), (side, side, 3))


def list_keys(batch):
    return [key for key, _ in batch]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([None, 10, 300, 1000, 9000]), max_size=30), st.sampled_from([1, 4]))
def test_results_keep_the_order_of_the_inputs(sides, batch_size):
    inputs = enumerate(map(make_frame, sides))
    assert list(frame_batches.map_batches(list_keys, inputs, batch_size)) == [*range(len(sides))]


@pytest.mark.parametrize("side", [1000, 9000])
def test_an_endless_stream_is_read_only_a_little_ahead(side):
    counter = iter(range(10**9))
    results = frame_batches.map_batches(list_keys, ((n, make_frame(side)) for n in counter), 1)
    assert next(results) == 0
    assert next(counter) <= (2 if side == 9000 else count_usable_cores() + 3)


def test_a_batch_may_use_the_pool_that_runs_it():
    def run_subtasks(batch):
        return get_core_executor().map(abs, list_keys(batch), timeout=30)

    inputs = [(-index, make_frame(1000)) for index in range(50)]
    assert list(frame_batches.map_batches(run_subtasks, inputs, 1)) == [*range(50)]


def test_a_single_frame_runs_in_the_calling_thread():
    results = frame_batches.map_batches(
        lambda _: [threading.get_ident()], [(0, make_frame(999))], 1
    )
    assert list(results) == [threading.get_ident()]
