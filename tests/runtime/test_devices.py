"""Several devices and several hosts, in real processes."""

import signal
import socket
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_run
from hypothesis import given
from hypothesis import strategies as st
from tiny_run import read_outcome, read_weights, start_process, wait_for_exit, wait_for_message

from tsr_jax.config import RunConfig
from tsr_jax.errors import UserError
from tsr_jax.runtime import hosts
from tsr_jax.runtime.devices import check_batch_size
from tsr_jax.storage import checkpoints, runs
from tsr_jax.training.chunks import ChunkPlan, iterate_chunks

LONG = {"epochs": 12, "checkpoint_seconds": 0}  # saves after every chunk, so kills land in saves


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    root = tmp_path_factory.mktemp("one_device")
    wait_for_exit(start_process({"workdir": root / "short"}, {"workdir": root / "long", **LONG}))
    return root


def assert_close(workdir, reference):
    np.testing.assert_allclose(read_weights(workdir), read_weights(reference), atol=1e-4)
    found, expected = runs.read_run(workdir).metrics, runs.read_run(reference).metrics
    for split, count in tiny_run.COUNTS.items():
        assert found[split]["count"] == count
        assert found[split]["loss"] == pytest.approx(expected[split]["loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("devices", "modes"), [(1, ["pmap"]), (2, ["jit", "pmap"]), (8, ["jit", "pmap"])]
)
def test_twenty_steps_agree_on_any_devices(devices, modes, one_device, tmp_path):
    settings = [{"workdir": tmp_path / mode, "parallel": mode} for mode in modes]
    half = {"workdir": tmp_path / "half", "parallel": "pmap", "epochs": 1}
    wait_for_exit(start_process(*settings, half, devices=devices))
    for mode in modes:
        metrics = runs.read_run(tmp_path / mode).metrics
        assert (metrics["devices"], metrics["parallel"]) == (devices, mode)
        assert_close(tmp_path / mode, one_device / "short")
    assert_close(tiny_run.train(tmp_path / "half"), one_device / "short")  # on this process's


def test_kills_at_random_moments_change_nothing(one_device, tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.1, 3):
        with start_process({"workdir": tmp_path, **LONG}) as process:
            wait_for_message(process, "Epoch")
            time.sleep(delay)
            process.kill()
    assert "Resuming" in wait_for_exit(start_process({"workdir": tmp_path, **LONG}))
    assert read_outcome(tmp_path) == read_outcome(one_device / "long")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def test_two_hosts_survive_a_kill_and_match_two_devices(tmp_path, request):
    def start_pair():
        shared = {"coordinator": free_address(), "num_processes": 2, **LONG}
        pair = [
            start_process({"workdir": tmp_path / str(n), "process_id": n, **shared}) for n in (0, 1)
        ]
        for process in pair:
            request.addfinalizer(process.kill)
        return pair

    first, second = start_pair()
    wait_for_message(first, "Epoch")
    second.kill()
    assert "Lost contact with another process" in first.communicate(timeout=120)[1]
    assert first.returncode == 1
    assert second.wait() == -signal.SIGKILL
    assert checkpoints.read_checkpoint(tmp_path / "0").record["metrics"] is None

    first_log, second_log = map(wait_for_exit, start_pair())
    assert "Resuming" in first_log
    assert "Epoch" not in second_log
    assert not (tmp_path / "1").exists()
    # Against one device, so many steps would let rounding grow.
    wait_for_exit(start_process({"workdir": tmp_path / "local", **LONG}, devices=2))
    assert_close(tmp_path / "0", tmp_path / "local")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_processes": 2}, "need --coordinator"),
        ({"coordinator": "127.0.0.1"}, "must be HOST:PORT"),
        ({"coordinator": "127.0.0.1:9", "process_id": 1}, "must be below --num_processes"),
    ],
)
def test_bad_host_settings(settings, message):
    with pytest.raises(UserError, match=message):
        hosts.initialize(RunConfig(**settings))


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(UserError, match=f"cannot listen on {address}"):
            hosts.initialize(RunConfig(coordinator=address))


@pytest.mark.parametrize(("batch", "sizes"), [(100, "96 or 104"), (3, "8 or 16")])
def test_a_batch_that_does_not_divide(batch, sizes):
    with pytest.raises(UserError, match=sizes):
        check_batch_size(batch, 8)


@given(st.integers(1, 90), st.integers(1, 4), st.integers(1, 5), st.integers(1, 6))
def test_an_epoch_shows_each_example_once_and_in_order(size, count, share, chunk_steps):
    order = np.arange(size)[::-1] + 1000
    task = SimpleNamespace(
        get_epoch_order=lambda epoch: order, get_examples=lambda rows: {"rows": rows}
    )
    plan = ChunkPlan(count * share, -(-size // (count * share)), chunk_steps, is_resident=False)
    source = iterate_chunks(task, plan, SimpleNamespace(count=count, local=list(range(count))), 0)
    seen, steps = [], 0
    while steps < plan.epoch_steps:
        batches, real = next(source)
        rows, weight = (batches[name].swapaxes(0, 1)[:real] for name in ("rows", "weights"))
        seen += rows[weight == 1].tolist()
        steps += real
    assert (seen, steps) == (order.tolist(), plan.epoch_steps)
