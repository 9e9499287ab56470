"""Fits the softmax temperature and the rejection threshold."""

import numpy as np

# The threshold is the highest that rejects at most these fractions of the validation
# signs and of the drawn signs, many of which are degraded on purpose.
REJECTION_RATE_REAL, REJECTION_RATE_DRAWN = 0.004, 0.08
THRESHOLD_LIMITS = (0.3, 0.8)  # a few validation tracks cannot place it more exactly
DEFAULT_THRESHOLD = 0.5


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Minimises the log loss, which is convex in the inverse temperature, by bisection.

    As in Platt scaling, the targets allow for one unseen mistake. Otherwise a validation set
    without mistakes would drive the temperature to zero.
    """
    smoothing = 1 / (len(labels) + 2)
    target = (1 - smoothing) * logits[np.arange(len(labels)), labels] + smoothing * logits.mean(
        axis=1
    )
    low, high = 0.05, 20.0
    for _ in range(14):
        temperature = (low * high) ** 0.5
        expected = (compute_probabilities(logits, temperature) * logits).sum(axis=1)
        low, high = (temperature, high) if (expected - target).mean() > 0 else (low, temperature)
    return (low * high) ** 0.5


def compute_probabilities(logits: np.ndarray, temperature: float) -> np.ndarray:
    """Return the softmax over all outputs, including those for unknown, as `DecisionRule` does."""
    return np.exp(log_softmax(logits / temperature))


def fit_threshold(
    logits: np.ndarray, class_count: int, temperature: float, rejection_rate: float
) -> float:
    """Return the threshold that rejects `rejection_rate` of these images of known classes."""
    support = compute_probabilities(logits, temperature)[:, :class_count].max(axis=1)
    return float(np.clip(np.quantile(support, rejection_rate), *THRESHOLD_LIMITS))
