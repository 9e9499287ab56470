"""Classifies images of signs: what `tsr_jax.load()` returns."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tsr_jax.core.decision import Decision, DecisionRule, rank_classes
from tsr_jax.core.detections import NO_CLASS
from tsr_jax.errors import UserError
from tsr_jax.inference import input_pipeline, locate
from tsr_jax.inference.descriptions import SignDescriber
from tsr_jax.inference.input_pipeline import DecodedImage
from tsr_jax.inference.predictions import (
    UNKNOWN_SIGN,
    Box,
    Candidate,
    ClassIdentity,
    Failure,
    Prediction,
    Scores,
    SignDescription,
)
from tsr_jax.inference.readings import EMPTY_READING, SignReading
from tsr_jax.io.image_sources import ImageSource
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.signs.catalogue import is_speed_zone, is_zone
from tsr_jax.signs.classes import GTSRB, Classes
from tsr_jax.signs.selection import Signs, select_signs
from tsr_jax.signs.values import get_class_value, get_quantity

if TYPE_CHECKING:
    from tsr_jax.inference.batch_runner import BatchRunner

type Array = Any  # JAX's, which loads late; `jit` evaluates the annotations of its function

CROP_MARGIN = 0.04  # between a crop's edge and its sign; GTSRB has 0.09, and tight crops have 0
# The reader does not check a speed class of this probability on a crop below this size.
MIN_UNCHECKED_PROBABILITY, MIN_CHECKED_SIZE = 0.9, 40


class Classifier:
    """Takes files, directories, PIL images and uint8 arrays: gray, RGB or RGBA, and never BGR."""

    def __init__(self, model: TrainedModel, *, locate: bool = False, signs: Signs = None) -> None:
        self.model = require_classifier(model)
        selection = select_signs(signs, model.classes)
        # Ids never change, so only GTSRB's classes, which come first, can form a shorter list.
        is_gtsrb = selection.ids == tuple(range(len(GTSRB)))
        count = len(GTSRB) if is_gtsrb else len(model.classes)
        self.classes = Classes(model.classes.names[:count], model.classes.meanings[:count])
        self._describer = SignDescriber(model.classes, selection)
        self.class_names, self.codes = self._describer.names[:count], selection.codes[:count]
        self.expected_ids, self.country = np.array(selection.ids), selection.country
        zone_ids = tuple(n for n, meaning in enumerate(model.classes.meanings) if is_zone(meaning))
        self.decision_rule = DecisionRule(
            len(model.classes),
            model.temperature,
            model.threshold,
            selection.ids,
            count,
            zone_ids,
            tuple(n for n in zone_ids if is_speed_zone(model.classes.meanings[n])),
        )
        self.input_size = model.config.data.image_size
        self.locate = locate  # the default of `predict` and `stream`

    @functools.cached_property
    def _runner(self) -> BatchRunner:
        # Imported late, so that files are decoded while JAX loads.
        from tsr_jax.inference.batch_runner import BatchRunner

        return BatchRunner(self.model)

    @functools.cached_property
    def _reference(self) -> Classifier | None:
        return Classifier(self.model.reference) if self.model.reference else None

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_runner", "_reference")}

    def identify(self, class_id: int | None) -> ClassIdentity:
        """The name, meaning and code of a class; "unknown" for None or NO_CLASS."""
        if class_id is None or class_id == NO_CLASS:
            return UNKNOWN_SIGN
        meaning, code = self.classes.meanings[class_id], self.codes[class_id]
        return ClassIdentity(int(class_id), self.class_names[class_id], meaning, code)

    def describe(
        self, class_id: int | None, reading: SignReading, country: str | None = None
    ) -> SignDescription:
        """The fields of one sign. `reading` may correct `class_id`, or make it unknown.

        `country` is an ISO code, by default that of `signs`. It gives a speed's unit and the codes.
        """
        return self._describer.describe(class_id, reading, country)

    def decide(self, logits: Any) -> Decision:
        """The decisions for `compute_logits`' result, in NumPy or under `jit`."""
        return self.decision_rule.decide(logits)

    def compute_logits(self, batch: np.ndarray) -> np.ndarray:
        """Logits [N, outputs] for uint8 RGB `batch` [N, input_size, input_size, 3]."""
        return self._apply_prototypes(batch, *self.compute_head_outputs(batch))

    def _apply_prototypes(self, batch: Any, *outputs: np.ndarray) -> np.ndarray:
        reference_outputs = self._reference.compute_head_outputs(batch) if self._reference else ()
        return self.model.apply_prototypes(*outputs, *reference_outputs)

    def predict_from_logits(self, logits: np.ndarray, top_k: int = 5) -> list[Prediction]:
        """As `predict` for a batch with these `logits`, without reading any text."""
        box = (0, 0, self.input_size, self.input_size)
        return [self._build_prediction(None, box, *row) for row in self._rank(logits, top_k)]

    def compute_head_outputs(self, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits of the network's head, before any prototypes, and its input features."""
        batch, shape = np.asarray(batch), (self.input_size, self.input_size, 3)
        if batch.dtype != np.uint8 or batch.shape[1:] != shape:
            raise UserError(
                f"A batch must be uint8 RGB [N, {self.input_size}, {self.input_size}, 3], not "
                f"{batch.dtype} {list(batch.shape)}. Use predict() for images of other sizes."
            )
        return self._runner.submit(batch)()

    def apply(self, images: Array, variables: Variables | None = None) -> Array:
        """Logits [N, classes], whose softmax is `probabilities`, for floats [N, S, S, 3] in [0, 1].

        Pure, so it works under `jit`, `grad`, `jvp` and `vmap`. `variables` replace the weights,
        and are shaped like `model.variables`.
        """
        from tsr_jax.inference import forward  # Flax, which a stored program does not need

        logits = forward.make_forward(self.model)(self._validate_images(images), variables)
        return self.decision_rule.compute_class_logits(logits)

    def embed(self, images: Array, variables: Variables | None = None) -> Array:
        """As `apply`, but the features [N, width] that the last dense layer reads."""
        from tsr_jax.inference import forward

        return forward.compute_network_outputs(
            self.model, self._validate_images(images), variables
        )[1]

    def _validate_images(self, images: Array) -> Array:
        side, shape = self.input_size, list(np.shape(images))
        if shape[1:] != [side, side, 3] or not hasattr(images, "dtype"):
            raise UserError(f"images must be an array [N, {side}, {side}, 3], not {shape}.")
        if images.dtype.kind in "biu" and images.dtype != np.uint8:
            raise UserError(f"images must be floats in [0, 1], or uint8, and not {images.dtype}.")
        return images

    def scores(self, batch: np.ndarray) -> Scores:
        """Logits, probabilities and the known mask, for a batch as in `compute_logits`."""
        logits = self.compute_logits(batch)
        decision = self.decide(logits)
        return Scores(logits, decision.probabilities, decision.class_ids != NO_CLASS)

    def probabilities(self, batch: np.ndarray) -> np.ndarray:
        """Calibrated, [N, classes]; each row sums to 1."""
        return self.scores(batch).probabilities

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource],
        top_k: int = 5,
        locate: bool | None = None,
    ) -> list[Prediction]:
        """One prediction per image, with `top_k` candidates. An unreadable one raises UserError."""
        predictions = []
        for result in self.stream(images, top_k, locate):
            if isinstance(result, Failure):
                raise UserError(result.error)
            predictions.append(result)
        return predictions

    def stream(
        self,
        pictures: ImageSource | Iterable[ImageSource],
        top_k: int = 5,
        locate: bool | None = None,
    ) -> Iterator[Prediction | Failure]:
        """Results in order and in bounded memory. An unreadable image gives a `Failure`."""
        if not isinstance(top_k, int | np.integer) or top_k < 1:
            raise UserError(f"top_k={top_k!r} must be an integer, 1 or more.")
        return self._stream(pictures, top_k, self.locate if locate is None else locate)

    def _stream(
        self, sources: ImageSource | Iterable[ImageSource], top_k: int, should_locate: bool
    ) -> Iterator[Prediction | Failure]:
        results: Iterable[Prediction | Failure] = ()
        with input_pipeline.decode_images(sources, self.input_size) as items:
            for batch in input_pipeline.iterate_batches(items, self._runner.batch_size):
                # The device runs this batch while the last is yielded and the next is decoded.
                pixels = [item.pixels for item in batch if isinstance(item, DecodedImage)]
                wait = self._runner.submit(np.array(pixels)) if pixels else None
                yield from results
                results = self._build_results(batch, wait, top_k, should_locate)
        yield from results

    def _build_results(
        self,
        batch: list[DecodedImage | Failure],
        wait: Callable[[], tuple[np.ndarray, np.ndarray]] | None,
        top_k: int,
        should_locate: bool,
    ) -> Iterator[Prediction | Failure]:
        pixels = [item.pixels for item in batch if isinstance(item, DecodedImage)]
        rankings = iter(self._rank(self._apply_prototypes(pixels, *wait()), top_k) if wait else ())
        for item in batch:
            if isinstance(item, Failure):
                yield item
                continue
            try:
                yield self._predict_image(item, *next(rankings), should_locate)
            except UserError as error:  # the file changed after it was first decoded
                yield Failure(item.path, str(error))

    def _predict_image(
        self, item: DecodedImage, top: list[Candidate], class_id: int, should_locate: bool
    ) -> Prediction:
        """Refines the whole image's `top` and `class_id`: locates the sign, and reads its value."""
        region, sign, is_known = (0, 0, *item.size), None, class_id != NO_CLASS
        if should_locate and locate.should_search(item.size, is_known, top[0].probability):
            sign = locate.locate_main_sign(item, self)
        if sign:
            region, (top, class_id) = sign.region, self._rank(sign.logits[None], len(top))[0]
        if not self._should_read(top[0], class_id, max(item.size)):
            return self._build_prediction(item.path, region, top, class_id)
        from tsr_jax.inference.sign_reading import read_value

        if sign:
            reading = read_value(sign.pixels, sign.box)
        else:
            pixels = item.load_pixels()
            box = np.tile(pixels.shape[1::-1], 2) * np.repeat([CROP_MARGIN, 1 - CROP_MARGIN], 2)
            reading = read_value(pixels, box)
        return self._build_prediction(item.path, region, top, class_id, reading)

    def _should_read(self, nearest: Candidate, class_id: int, image_size: int) -> bool:
        if get_class_value(nearest.meaning) is None:
            return get_quantity(nearest.meaning) is not None
        is_certain = class_id != NO_CLASS and nearest.probability >= MIN_UNCHECKED_PROBABILITY
        return image_size >= MIN_CHECKED_SIZE or not is_certain

    def _rank(self, logits: np.ndarray, top_k: int) -> list[tuple[list[Candidate], int]]:
        """For each row of `logits`, the `top_k` candidates and the decided class id."""
        decision = self.decide(logits)
        probabilities = decision.probabilities
        if len(self.expected_ids) < len(self.classes):
            probabilities = probabilities[:, self.expected_ids]
        columns = rank_classes(probabilities, min(top_k, len(self.expected_ids)))
        best = np.take_along_axis(probabilities, columns, axis=1).tolist()
        names, meanings, codes = self.class_names, self.classes.meanings, self.codes
        tops = (
            [Candidate(i, names[i], p, meanings[i], codes[i]) for i, p in zip(*row, strict=True)]
            for row in zip(self.expected_ids[columns].tolist(), best, strict=True)
        )
        return list(zip(tops, decision.class_ids.tolist(), strict=True))

    def _build_prediction(
        self,
        path: str | None,
        box: Box,
        top: list[Candidate],
        class_id: int,
        reading: SignReading = EMPTY_READING,
    ) -> Prediction:
        revised_id, name, meaning, code, value, unit, _ = self.describe(class_id, reading)
        confidence = top[0].probability
        if revised_id not in (None, class_id) and reading.values:
            confidence = min(reading.values[0].probability, 1)
        return Prediction(path, revised_id, name, confidence, box, top, meaning, code, value, unit)


def require_classifier(model: TrainedModel) -> TrainedModel:
    """Returns `model`, or raises a UserError if it was trained for another task."""
    if model.config.model.task == "detect":
        raise UserError(
            "This checkpoint is a detector, not a classifier. Use it with `tsr detect` or "
            "tsr_jax.load_detector()."
        )
    if model.config.model.task not in ("classify", "boxes"):
        raise UserError(f"This checkpoint has --task={model.config.model.task}, not a classifier.")
    return model
