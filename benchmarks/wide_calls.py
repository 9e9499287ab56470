"""One Python call of wide.py, on each input in turn. Prints the seconds; the first with loading."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timing

import tsr_jax

BATCH = 256


def make_batch_loop(run: Callable[[np.ndarray], object]) -> Callable[[str], object]:
    images = np.random.default_rng(0).integers(0, 256, (BATCH, 32, 32, 3), np.uint8)

    def run_batches(count: str) -> None:
        for first in range(0, int(count), BATCH):
            run(images[: int(count) - first])

    return run_batches


def prepare_call(call: str, model: str) -> Callable[[str], object]:
    match call:
        case "predict":
            return tsr_jax.load(model).predict
        case "detect":
            return tsr_jax.load_detector(classifier=model).detect
        case "survey":
            return lambda video: tsr_jax.survey(video, classifier=model)
        case "teach":
            return lambda directory: tsr_jax.teach(directory, checkpoint=model)
        case "onnx":
            import onnxruntime

            session = onnxruntime.InferenceSession(model)
            return make_batch_loop(lambda images: session.run(None, {"images": images}))
        case _:
            import jax

            program = jax.jit(jax.export.deserialize(bytearray(Path(model).read_bytes())).call)
            return make_batch_loop(lambda images: jax.block_until_ready(program(images)))


if __name__ == "__main__":
    call, model, *inputs = sys.argv[1:]
    ready: list[Callable[[str], object]] = []
    loading = timing.measure_seconds(lambda: ready.append(prepare_call(call, model)))
    seconds = [timing.measure_seconds(lambda item=item: ready[0](item)) for item in inputs]
    print(loading + seconds[0], *seconds[1:])
