"""Training tasks for the text reader's three networks, on rendered signs and plates."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from PIL import Image

from tsr_jax import backends
from tsr_jax.config import Config
from tsr_jax.core import steps
from tsr_jax.core import text_geometry as geometry
from tsr_jax.core.steps import Batch, TrainState
from tsr_jax.core.text_geometry import ALPHABET, LAYOUTS, LINE_HEIGHT, ROW_STRIDE
from tsr_jax.drawing.text import scenes
from tsr_jax.drawing.text.typesetter import Typesetter
from tsr_jax.errors import UserError
from tsr_jax.models.text_reader import create_network
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.signs.classes import Classes
from tsr_jax.training.task import Evaluator, Task, get_program_settings

ROW_WIDTH, MAX_ROW_LENGTH = scenes.MAX_LINE_WIDTH, 32  # of several lines packed side by side
LINE_SCALE = 40  # lines are stored as int8
VALIDATION_SIZE = 512


def compute_ctc_loss(logits: Array, labels: Array) -> Array:
    """[N], for logits [N, steps, classes] and zero-padded labels [N, length]."""
    return optax.ctc_loss(logits, jnp.zeros(logits.shape[:2]), labels, (labels == 0) * 1.0) / 10


def is_transcribed(logits: Array, labels: Array) -> Array:
    """[N]: whether greedy decoding gives exactly `labels`."""
    best = logits.argmax(axis=-1)
    is_emitted = (best > 0) & (best != jnp.pad(best, ((0, 0), (1, 0)))[:, :-1])
    expected = jnp.take_along_axis(
        labels, (is_emitted.cumsum(axis=1) - 1).clip(0), axis=1, mode="clip"
    )
    return ((best == expected) | ~is_emitted).all(axis=1) & (
        is_emitted.sum(axis=1) == (labels > 0).sum(axis=1)
    )


def score_segments(outputs: tuple[Any, Any], labels: Array, width: int) -> tuple[Array, Array]:
    """The loss [N], and whether every clear row and the layout are classified correctly [N].

    `labels` [N, MAX_SEGMENTS + 1, 5] holds the segments, then the box and the layout index.
    """
    (rows, summary), segments, box, layout = (
        outputs,
        labels[:, :-1],
        labels[:, -1, :4],
        labels[:, -1, 4],
    )
    centres = (jnp.arange(rows.shape[1]) + 0.5) * ROW_STRIDE
    distances = jnp.abs(centres[:, None] - segments[:, None, :, 2]) + 1e3 * (
        segments[:, None, :, 3] == 0
    )
    target = jnp.take_along_axis(segments, distances.argmin(axis=-1)[..., None], axis=1)
    height, distance = target[..., 3].clip(2), distances.min(axis=-1)
    radius = jnp.maximum(0.25 * height, 0.55 * ROW_STRIDE)
    is_positive, is_near = distance < radius, distance < radius + 0.4 * ROW_STRIDE
    is_clear = is_positive | ~is_near
    loss = (optax.sigmoid_binary_cross_entropy(rows[..., 0], is_positive) * is_clear).sum(axis=1)
    errors = jnp.abs(geometry.decode_segments(rows, width) - target)
    relative = errors[..., :2].sum(-1) / 8 + (errors[..., 2:] @ jnp.array([2, 1.5, 0.7])) / height
    loss += 2 * (relative * is_near * ROW_STRIDE / (2 * radius + 0.8 * ROW_STRIDE)).sum(axis=1)
    is_correct = (((rows[..., 0] > 0) == is_positive) | ~is_clear).all(axis=1)
    if summary.shape[1]:
        logits, edges = summary[:, : len(LAYOUTS)], geometry.decode_box(summary)
        loss += optax.softmax_cross_entropy_with_integer_labels(logits, layout.astype(int))
        loss += jnp.abs(edges - box).mean(axis=1) / 2 * (layout > 0)
        is_correct &= logits.argmax(axis=1) == layout
    return loss, is_correct


def augment_images(images: Array, key: Array) -> Array:
    """Random contrast, colour, lighting and noise, for standardized lines or RGB in [0, 1]."""
    draws, noise = jax.random.split(key)
    random = jax.random.uniform(draws, (8, len(images), 1, 1), minval=-1)
    height, width = images.shape[1:3]
    noise = jax.random.normal(noise, (height, width))
    ramp = random[0] * jnp.linspace(-1, 1, height)[:, None] + random[1] * jnp.linspace(-1, 1, width)
    if images.ndim == 3:
        smooth = (
            jnp.roll(images, 1, 1)
            + jnp.roll(images, -1, 1)
            + jnp.roll(images, 1, 2)
            + jnp.roll(images, -1, 2)
        ) / 4
        lines = images + 0.8 * random[2] * (smooth - images) + 0.12 * random[3] * images**2
        lines = lines * jnp.exp(0.3 * random[4]) + (0.3 * ramp + 0.15 * random[5] * noise) * (
            images != 0
        )
        return jnp.where(random[6] > 0.8, -lines, lines)
    gray = images.mean(axis=-1, keepdims=True)
    images = gray + (images - gray) * (0.9 + 0.55 * random[2, ..., None])
    images += 0.6 * random[3, ..., None] * images * (1 - images)
    gains = (1 + 0.2 * ramp[..., None]) * (1 + 0.08 * random[4:7].transpose(1, 2, 3, 0))
    return (images * gains + 0.02 * (random[7] * noise)[..., None]).clip(0, 1)


@dataclass(frozen=True)
class TextObjective:
    config: Config
    per_device = False  # the compiler then gives BatchNorm the whole batch on any device count

    @property
    def input_shape(self) -> tuple[int, ...]:
        if self.config.model.task == "read_text":
            return LINE_HEIGHT, ROW_WIDTH
        size = geometry.FACE_SIZE if self.config.model.task == "find_lines" else geometry.STRIP_SIZE
        return size[1], size[0], 3

    def init(self, key: Array) -> Variables:
        return dict(create_network(self.config.model).init(key, jnp.zeros((1, *self.input_shape))))

    def apply(self, variables: Variables, images: Array, train: bool, **options: Any) -> Any:
        apply = functools.partial(create_network(self.config.model).apply, train=train, **options)
        return backends.optimize_training(apply)(variables, images)

    def train_step(
        self, state: TrainState, batch: Batch, key: Array, axis_name: str | None
    ) -> tuple[TrainState, dict[str, Array]]:
        images = backends.optimize_pixelwise(augment_images)(self._scale(batch["images"]), key)
        return steps.train_step(
            state, batch | {"images": images}, key, axis_name=axis_name, **self._get_metrics()
        )

    def eval_step(self, state: TrainState, batch: Batch) -> dict[str, Array]:
        results = steps.eval_step(
            state, batch | {"images": self._scale(batch["images"])}, **self._get_metrics()
        )
        return results | {"outputs": results["loss"]}

    def _scale(self, images: Array) -> Array:
        return images / (LINE_SCALE if images.ndim == 3 else 255)

    def _get_metrics(self) -> dict[str, Any]:
        if self.config.model.task == "read_text":
            return {"loss": compute_ctc_loss, "correct": is_transcribed}
        score = functools.partial(score_segments, width=self.input_shape[1])
        return {"loss": lambda *pair: score(*pair)[0], "correct": lambda *pair: score(*pair)[1]}


class TextTask(Task):
    """An example's index seeds its choice from the rendered pool, and its shift."""

    name = "rendered"

    def __init__(self, config: Config) -> None:
        self.config, self.size = config, config.training.min_epoch_size
        self.objective = TextObjective(get_program_settings(config))
        self.typesetter = Typesetter(Path(config.augment.fonts_dir))
        self.background_paths = sorted(Path(config.augment.backgrounds_dir).glob("*.jpg"))
        if not (config.augment.backgrounds_dir and self.background_paths and self.size):
            raise UserError(
                f"--task={config.model.task} needs --min_epoch_size, and .jpg files in "
                f"--backgrounds_dir={config.augment.backgrounds_dir}."
            )
        files = [
            (path.name, path.stat().st_size)
            for path in (*self.typesetter.paths, *self.background_paths)
        ]
        self.fingerprint = hashlib.sha256(repr(files).encode()).hexdigest()

    @functools.cached_property
    def pools(self) -> tuple[list[Any], list[Any]]:
        """Training and validation examples."""
        backgrounds = [_load_background(path) for path in self.background_paths]
        renderer = scenes.Renderer(self.typesetter, backgrounds, self.config.training.seed)
        count = self.config.augment.drawn_pictures
        return self._render(renderer, count), self._render(renderer, min(count, VALIDATION_SIZE))

    def get_epoch_order(self, epoch: int) -> np.ndarray:
        return np.arange(self.size) + epoch * self.size

    def get_examples(self, rows: np.ndarray) -> Batch:
        return self._assemble(self.pools[0], rows)

    def validate(self, evaluator: Evaluator) -> dict[str, float]:
        examples = self._assemble(self.pools[1], np.arange(len(self.pools[1])))
        batches = list(evaluator.iterate_batches(examples["images"], examples["labels"]))
        accuracy, loss = (
            np.concatenate([batch[key] for batch in batches]).mean() for key in ("correct", "loss")
        )
        return {"accuracy": float(accuracy), "loss": float(loss), "count": len(examples["images"])}

    def create_model(self, variables: Variables) -> TrainedModel:
        return TrainedModel(self.config, Classes.from_names(("text",)), variables)

    def finish(
        self, evaluator: Evaluator, variables: Variables
    ) -> tuple[TrainedModel, dict[str, Any]]:
        return self.create_model(variables), {"validation": self.validate(evaluator)}

    def _render(self, renderer: scenes.Renderer, count: int) -> list[Any]:
        if self.config.model.task != "read_text":
            render = (
                renderer.render_face
                if self.config.model.task == "find_lines"
                else renderer.render_strip
            )
            return [render() for _ in range(count)]
        lines = [line for _ in range(count) for line in renderer.render_lines()]
        # Values matter most and are short, so they are sampled twice as often.
        lines += [(crop, text) for crop, text in lines if len(text) <= 8 and text[0].isdigit()]
        return [
            ((crop * LINE_SCALE).round().astype(np.int8), [ALPHABET.index(c) for c in text])
            for crop, text in lines
        ]

    def _assemble(self, pool: list[Any], indices: np.ndarray) -> Batch:
        is_text = self.config.model.task == "read_text"
        images = np.zeros(
            (len(indices), *self.objective.input_shape), np.int8 if is_text else np.uint8
        )
        label_shape = (MAX_ROW_LENGTH,) if is_text else (scenes.MAX_SEGMENTS + 1, 5)
        labels = np.zeros((len(indices), *label_shape), np.int32 if is_text else np.float32)
        for index, image, label in zip(indices.tolist(), images, labels, strict=True):
            draws = np.frombuffer(hashlib.shake_128(b"%d" % index).digest(48), np.uint32).tolist()
            if is_text:
                _pack_lines(pool, draws, image, label)
            else:
                _shift_example(pool[draws[0] % len(pool)], draws, image, label)
        return {"images": images, "labels": labels}


def create_task(config: Config) -> TextTask:
    return TextTask(config)


def _pack_lines(pool: list[Any], draws: list[int], image: np.ndarray, label: np.ndarray) -> None:
    """Fills a row with as many random lines as fit."""
    x = length = 0
    for draw in draws:
        variation, index = divmod(draw, len(pool))
        (crop, text), top = pool[index], variation % (2 * scenes.LINE_PADDING + 1)
        if x + crop.shape[1] <= ROW_WIDTH and length + len(text) <= MAX_ROW_LENGTH:
            image[:, x : x + crop.shape[1]] = crop[top : top + LINE_HEIGHT]
            label[length : length + len(text)] = text
            x, length = x + crop.shape[1] + 3 + variation // 3 % 4, length + len(text)


def _shift_example(
    example: scenes.SegmentExample, draws: list[int], image: np.ndarray, label: np.ndarray
) -> None:
    """A random window of `example`. A strip, which has no layout, may also be mirrored."""
    x, y = (draw % (2 * scenes.PADDING + 1) for draw in draws[1:3])
    height, width = image.shape[:2]
    image[:] = example.image[y : y + height, x : x + width]
    label[:-1], label[-1] = (
        example.segments - (x, x, y, 0, 0),
        (*(example.box - (x, y, x, y)), example.layout),
    )
    if not example.layout and draws[3] % 2:
        image[:] = image[:, ::-1]
        label[:-1] = label[:-1, [1, 0, 2, 3, 4]] * (-1, -1, 1, 1, -1) + (width, width, 0, 0, 0)


def _load_background(path: Path) -> Image.Image:
    with Image.open(path) as image:
        image.draft("RGB", (640, 400))
        return image.convert("RGB")
