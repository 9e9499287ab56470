"""Meeting, and losing, other processes. Everything stays on loopback."""

import os
import socket
import subprocess
import sys

import jax
import pytest

from tsr_jax.config import RunConfig
from tsr_jax.errors import UserError
from tsr_jax.runtime import hosts

HOST = """if True:
    import os, sys, time, jax
    from tsr_jax.config import RunConfig
    from tsr_jax.runtime import hosts
    address, index, fate = sys.argv[1:]
    hosts.HEARTBEAT_TIMEOUT = 10
    hosts.INITIALIZATION_TIMEOUT = 1 if fate == "alone" else 300
    if fate == "dies":
        jax.devices = lambda: os._exit(9)
    hosts.initialize(RunConfig(coordinator=address, num_processes=2, process_id=int(index)))
    time.sleep(300)
"""


@pytest.fixture
def start(request):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"

    def start(index, fate):
        command = [sys.executable, "-c", HOST, address, str(index), fate]
        settings = os.environ | {"JAX_PLATFORMS": "cpu"}
        process = subprocess.Popen(command, env=settings, stderr=subprocess.PIPE, text=True)
        request.addfinalizer(process.kill)
        return process

    return start


def assert_explained(process):
    log = process.communicate(timeout=120)[1]
    assert process.returncode > 0
    assert "Lost contact with another process" in log
    assert "stack trace" not in log


@pytest.mark.parametrize("dying", [0, 1])
def test_a_host_that_dies_early_is_explained(start, dying):
    pair = [start(index, "dies" if index == dying else "lives") for index in (0, 1)]
    assert_explained(pair[1 - dying])


def test_a_host_that_never_comes_is_explained(start):
    assert_explained(start(0, "alone"))


@pytest.fixture
def joined(monkeypatch):
    """What JAX would be started with. No cluster is detected but Slurm, which needs no network."""
    from jax._src import clusters

    calls = []
    monkeypatch.setattr(clusters.ClusterEnv, "_cluster_types", [clusters.SlurmCluster])
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    monkeypatch.setattr(hosts, "_explain_aborts", lambda: None)
    monkeypatch.setattr(hosts, "_check_can_listen", lambda _: None)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    return calls


def test_auto_outside_a_cluster_says_so(joined):
    with pytest.raises(UserError, match="auto found no Slurm"):
        hosts.initialize(RunConfig(coordinator="auto"))
    assert not joined


def test_auto_listens_only_on_the_coordinators_address(joined, monkeypatch):
    job = {"JOB_ID": 0, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "PROCID": 0, "LOCALID": 0}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    hosts.initialize(RunConfig(coordinator="auto"))
    ((arguments, options),) = joined
    assert arguments == ("127.0.0.1:61440", 2, 0, [0])
    assert options["coordinator_bind_address"] == "127.0.0.1:61440"
