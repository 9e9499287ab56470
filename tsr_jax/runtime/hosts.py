"""Several processes that train one model. With one process, everything here does nothing."""

import atexit
import contextlib
import ctypes
import logging
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import jaxlib.utils
import numpy as np
from jax.experimental import multihost_utils

from tsr_jax.config import RunConfig
from tsr_jax.errors import UserError
from tsr_jax.runtime.threads import run_in_background

INITIALIZATION_TIMEOUT = 300
HEARTBEAT_TIMEOUT = 30
EXIT_TIMEOUT = 5
_LOST = re.compile("gloo|nccl|coordination.?service|GetKeyValue", re.IGNORECASE)
_LOST_CONTACT = "Lost contact with another process. Start all of them again to resume."
_ABOVE_FATAL = 4  # a level of the C++ log

log = logging.getLogger("tsr_jax")


def initialize(run: RunConfig) -> None:
    """Connect to the other hosts, if the settings ask for that."""
    if jax.distributed.is_initialized():
        return
    if not run.coordinator and (run.num_processes > 1 or run.process_id):
        raise UserError("--num_processes and --process_id need --coordinator=HOST:PORT.")
    if not run.coordinator:
        return
    # The service would swallow SIGTERM, on which the trainer saves and stops by itself.
    jax.config.update("jax_enable_preemption_service", False)
    address, count, index, local_devices = (
        _detect_cluster()
        if run.coordinator == "auto"
        else (run.coordinator, run.num_processes, run.process_id, None)
    )
    _parse_address(address)
    if index >= count:
        raise UserError(f"--process_id={index} must be below --num_processes={count}.")
    # The service has no authentication, so it listens only on the address that the others use.
    bind_address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address)
    if index == 0:
        _check_can_listen(bind_address)

    def connect() -> None:
        jax.distributed.initialize(
            *(address, count, index, local_devices),
            cluster_detection_method="deactivate",  # detection may ask a cloud's metadata server
            coordinator_bind_address=bind_address,
            initialization_timeout=INITIALIZATION_TIMEOUT,
            heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT,
        )
        jax.devices()  # the processes tell each other theirs

    _explain_aborts()
    log.info(
        "Waiting up to %d s for %d processes to meet at %s.", INITIALIZATION_TIMEOUT, count, address
    )
    with translate_connection_errors():
        run_in_background(connect).result()


def _detect_cluster() -> tuple[Any, ...]:
    """The public call detects and listens in one step, and then listens on every interface."""
    from jax._src.clusters import ClusterEnv

    address = os.environ.get("JAX_COORDINATOR_ADDRESS")
    device_ids = os.environ.get("JAX_LOCAL_DEVICE_IDS")
    local_devices = [int(number) for number in device_ids.split(",")] if device_ids else None
    detected = ClusterEnv.auto_detect_unset_distributed_params(
        address, None, None, local_devices, None, INITIALIZATION_TIMEOUT
    )
    if None in detected[:3]:
        raise UserError(
            "--coordinator=auto found no Slurm, Open MPI, Kubernetes or TPU job. Start it with "
            "srun or mpirun, or give --coordinator=HOST:PORT, --num_processes and --process_id."
        )
    return detected


def _explain_aborts() -> None:
    """When a process is missed, JAX prints a C++ trace and aborts, with no hook for Python.

    The abort runs in the thread that calls it, so a C signal handler may safely enter Python.
    """
    if sys.platform != "win32" and jax.config.values["jax_logging_level"] in (None, "NOTSET"):
        jaxlib.utils.absl_set_min_log_level(_ABOVE_FATAL)
        ctypes.CDLL(None).signal(signal.SIGABRT, _handle_abort)


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _handle_abort(_: int) -> None:
    hint = "If none has ended, JAX_LOGGING_LEVEL=ERROR shows JAX's own log."
    os.write(2, f"\n{_LOST_CONTACT} {hint}\n".encode())
    os._exit(2)


def _parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise UserError(f"--coordinator={address} must be HOST:PORT of process 0, or auto.")
    return host.strip("[]"), int(port)


def _check_can_listen(address: str) -> None:
    """JAX would crash instead of raising."""
    host, port = _parse_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UserError(
            f"Process 0 cannot listen on {address}: {error.strerror}. "
            "Give --coordinator its own address and a free port."
        ) from error


def is_primary() -> bool:
    """Whether this is the one process that reads and writes the run directory."""
    return jax.process_index() == 0


def reduce_any(flag: bool) -> bool:
    if jax.process_count() == 1:
        return flag
    return bool(multihost_utils.process_allgather(np.bool_(flag)).any())


def broadcast(message: bytes) -> bytes:
    """The first process's `message`, on every process."""
    if jax.process_count() == 1:
        return message
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    words = np.frombuffer(message[:size].ljust(size + 4 - size % 4), np.uint32)
    return multihost_utils.broadcast_one_to_all(words).tobytes()[:size]


@contextlib.contextmanager
def synchronize_errors() -> Iterator[None]:
    """Run a block on every process, and raise any UserError on all of them."""
    caught = None
    try:
        yield
    except UserError as error:
        caught = error
    if reduce_any(caught is not None):
        first = broadcast(str(caught or "").encode()).decode()
        raise caught or UserError(first or "Another process could not start; see its message.")


@contextlib.contextmanager
def translate_connection_errors() -> Iterator[None]:
    """Explain the failure of an exchange with a process that has gone."""
    try:
        yield
    except BaseException as error:
        if not jax.distributed.is_initialized():
            raise
        _limit_wait_at_exit()
        if isinstance(error, RuntimeError | ValueError) and _LOST.search(str(error)):
            raise UserError(_LOST_CONTACT) from error
        raise


def _limit_wait_at_exit() -> None:
    """At exit JAX waits minutes for the other processes, which may be dead or waiting for us."""
    exiting = threading.Event()

    def force_exit() -> None:
        exiting.wait()
        time.sleep(EXIT_TIMEOUT)
        os._exit(1)

    threading.Thread(target=force_exit, daemon=True).start()
    atexit.register(exiting.set)  # registered after JAX's handler, so it runs before it
