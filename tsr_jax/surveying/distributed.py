"""Searches videos on the workers of a running Ray cluster."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec

from tsr_jax.errors import UserError
from tsr_jax.surveying.search import SignSearcher
from tsr_jax.surveying.videos import ProgressCallback, VideoResult, VideoTask, search_video

CORES_PER_VIDEO = 2

type VideoSearch = Callable[[SignSearcher, VideoTask, ProgressCallback], VideoResult]


def require_ray() -> None:
    if not find_spec("ray"):
        raise UserError('--ray_address needs Ray. Install it with: pip install "tsr_jax[ray]"')


@contextlib.contextmanager
def submit_videos(
    address: str, searcher: SignSearcher, tasks: Sequence[VideoTask]
) -> Iterator[VideoSearch]:
    """Starts all `tasks`, and yields a replacement for `search_video` that waits for one.

    Workers get the models from this process, and must see each video under its absolute path.
    """
    if address == "local":  # Ray would start a cluster, whose API server asks clouds for metadata
        raise UserError("--ray_address=local is not supported. Give a running cluster's address.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # or Ray uploads the working directory
    import ray

    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                stack.enter_context(ray.init(address, log_to_driver=False, logging_level="error"))
            except (ConnectionError, ValueError) as error:
                raise UserError(f"Cannot connect to --ray_address={address}: {error}") from error
        max_cores = max(node["Resources"].get("CPU", 0) for node in ray.nodes())
        remote = ray.remote(num_cpus=min(CORES_PER_VIDEO, max_cores or CORES_PER_VIDEO))(
            search_video
        )
        shared = ray.put(searcher)
        futures = {
            task.recording.path: remote.remote(shared, _make_absolute(task)) for task in tasks
        }

        def wait_for_video(_: SignSearcher, task: VideoTask, __: ProgressCallback) -> VideoResult:
            try:
                return ray.get(futures.pop(task.recording.path))
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                detail = cause if isinstance(cause, UserError) else repr(cause)
                raise UserError(f"A worker failed on {task.recording.path}: {detail}") from error

        stack.callback(
            lambda: list(map(functools.partial(ray.cancel, force=True), futures.values()))
        )
        yield wait_for_video


def _make_absolute(task: VideoTask) -> VideoTask:
    recording = dataclasses.replace(task.recording, path=task.recording.path.absolute())
    return dataclasses.replace(task, recording=recording)
