"""Extracts a trained classifier's layers and feature maps.

Layers are found by capturing intermediates, so a new network needs no code here.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from tsr_jax.config import Config
from tsr_jax.core.preprocess import LUMA
from tsr_jax.models.trained import TrainedModel
from tsr_jax.runtime.compilation import CompiledFunction


@dataclass(frozen=True)
class LayerActivation:
    name: str  # its path in the parameters, such as "zoom/block1/conv"
    kind: str
    kernel: tuple[int, ...]  # empty for a layer without one
    parameter_count: int
    output: np.ndarray | None  # for one image, channels last; None if it cannot be captured

    @property
    def is_convolution(self) -> bool:
        return len(self.kernel) == 4 and self.output is not None and self.output.ndim == 3


@dataclass(frozen=True)
class Activations:
    """One image's activations. Images are floats, [height, width, channels]."""

    preprocessed: np.ndarray
    transformed: np.ndarray  # after the spatial transformer, if it has one
    layers: list[LayerActivation]  # those with parameters, in the order that they run


class ActivationExtractor:
    """Returns the activations for one uint8 [size, size, 3] image."""

    def __init__(self, model: TrainedModel) -> None:
        self._variables, size = model.variables, model.config.data.image_size
        self._capture = CompiledFunction(
            _build_capture, replace(model, variables={}), fast_compile=True
        )
        self._capture.precompile(self._variables, np.zeros((1, size, size, 3), np.uint8))

    def __call__(self, image: np.ndarray) -> Activations:
        captured = self._capture(self._variables, image[None])
        preprocessed, transformed, outputs = jax.tree.map(
            lambda batch: np.asarray(batch)[0], captured
        )
        arrays = dict(_iterate_layer_params(self._variables["params"]))
        executed = {path: (kind, output) for (_, path, kind), output in outputs.items()}
        layers = [
            _describe_layer(path, arrays[path], *executed.get(path, ("", None)))
            for path in dict.fromkeys([*executed, *arrays])
            if path in arrays
        ]
        return Activations(preprocessed, transformed, layers)


def _iterate_layer_params(
    tree: Mapping[str, Any], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], dict[str, np.ndarray]]]:
    if params := {name: value for name, value in tree.items() if not isinstance(value, Mapping)}:
        yield path, params
    for name in [name for name in tree if name not in params]:
        yield from _iterate_layer_params(tree[name], (*path, name))


def _describe_layer(
    path: tuple[str, ...], arrays: dict[str, np.ndarray], kind: str, output: np.ndarray | None
) -> LayerActivation:
    kernel = arrays["kernel"].shape if "kernel" in arrays else ()
    name = "/".join(map(str, path)).removeprefix("body/") or kind
    return LayerActivation(name, kind, kernel, sum(array.size for array in arrays.values()), output)


def _build_capture(model: TrainedModel) -> Callable[..., Any]:
    from flax import traverse_util  # slow to import, and not needed once this is compiled

    from tsr_jax.models.network import Network

    network = Network.from_model(model, native=True)  # faster to compile

    def capture(variables: Any, images: jax.Array) -> Any:
        executed: dict[tuple[str, ...], Any] = {}

        def has_parameters(module: Any, method: str) -> bool:
            params = module.variables.get("params", {}).values() if method == "__call__" else ()
            if has_params := any(isinstance(value, jax.Array) for value in params):
                executed.setdefault(module.path, module)
            return has_params

        options = {"mutable": "intermediates", "capture_intermediates": has_parameters}
        intermediates = network.apply(variables, images, False, **options)[1].get(
            "intermediates", {}
        )
        intermediates, outputs = traverse_util.flatten_dict(intermediates), {}
        for index, (path, module) in enumerate(executed.items()):
            for output in jax.tree.leaves(intermediates.get((*path, "__call__")))[:1]:
                if output.ndim:
                    # JAX sorts a dict by its keys, so the index keeps the layers in order.
                    outputs[index, path, type(module).__name__] = output.astype(np.float32)
        preprocessed = network.preprocess(variables, images)
        return preprocessed, intermediates.get(("body", "zoomed"), (preprocessed,))[0], outputs

    return capture


def convert_for_display(preprocessed: np.ndarray, config: Config) -> np.ndarray:
    """Gray or RGB in no particular range: local contrast's color differences become colors."""
    if config.input.scaling != "local" or config.input.color == "gray":
        return preprocessed
    contrast, red, blue = np.moveaxis(preprocessed, -1, 0)
    green = -(LUMA[0] * red + LUMA[2] * blue) / LUMA[1]
    return contrast[..., None] + np.stack([red, green, blue], axis=-1)
