"""Accuracy under untargeted L-infinity attacks on the pixels: FGSM and PGD."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tsr_jax.data import Split
from tsr_jax.errors import UserError
from tsr_jax.inference.classifier import Classifier

METHODS = ("fgsm", "pgd")
STEP_SIZE = 0.25  # of epsilon: 2/255 at 8/255, as in Madry and others (2018)
MIN_PATH_LENGTH = 2.5  # of epsilon, so that few steps can still cross the whole ball
BATCH_SIZE, BLOCK_SIZE = 64, 2048  # images per compiled call, and held as float32


@dataclass(frozen=True)
class Attack:
    method: str = "pgd"
    epsilon: float = 8 / 255  # the largest change of a pixel in [0, 1]
    step_count: int = 20  # for PGD

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UserError(f"--attack={self.method} is not one of {', '.join(METHODS)}.")
        if not 0 <= self.epsilon < 1:
            raise UserError(
                f"--epsilon={self.epsilon:g} must be at least 0 and below 1, for pixels in [0, 1]. "
                "For 8 gray levels, write --epsilon=8/255."
            )
        if self.step_count < 1:
            raise UserError(f"--attack_steps={self.step_count} must be at least 1.")


@dataclass(frozen=True)
class AttackResult:
    method: str
    epsilon: float
    step_count: int
    count: int
    clean_accuracy: float
    accuracy: float  # of images that are classified correctly when clean and at every iterate


def parse_attack(method: str, epsilon: str, step_count: int | None) -> Attack | None:
    """The attack that --attack, --epsilon and --attack_steps describe; None without --attack."""
    if step_count is not None and method != "pgd":
        raise UserError("--attack_steps needs --attack=pgd.")
    if not method:
        if epsilon:
            raise UserError("--epsilon needs --attack=fgsm or --attack=pgd.")
        return None
    return Attack(
        method,
        parse_epsilon(epsilon) if epsilon else Attack.epsilon,
        Attack.step_count if step_count is None else step_count,
    )


def parse_epsilon(text: str) -> float:
    try:
        return float(Fraction(text) if "/" in text else text)
    except ValueError, ArithmeticError:
        raise UserError(f"--epsilon={text} must be a number, such as 0.03 or 8/255.") from None


def evaluate_attack(classifier: Classifier, split: Split, attack: Attack) -> AttackResult:
    """Attack every image of `split` by ascending the cross-entropy of `classifier.apply`.

    PGD starts from a seeded random point, and stops for an image once it is misclassified.
    """
    predict, differentiate = _compile_functions(classifier)
    rng, epsilon = np.random.default_rng(0), np.float32(attack.epsilon)
    is_pgd = attack.method == "pgd"
    step_count = attack.step_count if is_pgd else 1
    step_size = epsilon * (max(STEP_SIZE, MIN_PATH_LENGTH / step_count) if is_pgd else 1)
    clean_count = robust_count = 0
    for first in range(0, len(split), BLOCK_SIZE):
        images = split.images[first : first + BLOCK_SIZE] / np.float32(255)
        labels = split.labels[first : first + BLOCK_SIZE]
        (is_correct,) = _map_batches(predict, images, labels)
        images, labels = images[is_correct], labels[is_correct]
        clean_count += len(labels)
        low, high = np.maximum(images - epsilon, 0), np.minimum(images + epsilon, 1)
        if is_pgd:
            noise = epsilon * (2 * rng.random(images.shape, np.float32) - 1)
            images = np.clip(images + noise, low, high)
        for _ in range(step_count):
            is_correct, gradients = _map_batches(differentiate, images, labels)
            if not np.isfinite(gradients).all():
                raise UserError(
                    "The network's gradient with respect to the pixels is NaN or infinite, so "
                    f"--attack={attack.method} would overstate its robustness."
                )
            images = np.clip(images + step_size * np.sign(gradients), low, high)
            images, labels, low, high = (x[is_correct] for x in (images, labels, low, high))
        robust_count += int(_map_batches(predict, images, labels)[0].sum())
    accuracies = clean_count / len(split), robust_count / len(split)
    return AttackResult(attack.method, attack.epsilon, step_count, len(split), *accuracies)


def _compile_functions(classifier: Classifier) -> tuple[Any, Any]:
    """Return functions of (images, labels): (is_correct,), and (is_correct, gradients)."""
    import jax
    import optax

    from tsr_jax import backends

    def compute_loss(images: Any, labels: Any) -> tuple[Any, Any]:
        logits = backends.optimize_training(classifier.apply)(images)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return losses.sum(), logits.argmax(axis=1) == labels

    def predict(images: Any, labels: Any) -> Any:
        return compute_loss(images, labels)[1:]

    def differentiate(images: Any, labels: Any) -> Any:
        return jax.grad(compute_loss, has_aux=True)(images, labels)[::-1]

    jit = jax.jit(compiler_options=backends.get_compiler_options())
    return jit(predict), jit(differentiate)


def _map_batches(function: Any, images: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Call `function` on zero-padded batches of one shape, and concatenate each of its results."""
    count = len(labels)
    batch_count = max(1, -(-count // BATCH_SIZE))
    padded = (
        np.concatenate([x, np.zeros((batch_count * BATCH_SIZE - count, *x.shape[1:]), x.dtype)])
        for x in (images, labels)
    )
    batches = zip(*(np.split(x, batch_count) for x in padded), strict=True)
    results = [function(*batch) for batch in batches]
    return [np.concatenate(parts)[:count] for parts in zip(*results, strict=True)]
