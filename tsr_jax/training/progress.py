"""A run's progress: a bar on a terminal, and one log line per epoch."""

import contextlib
import logging
import sys
from typing import Any

log = logging.getLogger("tsr_jax")

BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {rate_fmt}, {remaining} left{postfix}"


class Progress:
    def __init__(self, epochs: int, epoch_size: int, example_count: int, *, enabled: bool) -> None:
        self.epochs, self.epoch_size, self.bar = epochs, epoch_size, None
        if enabled and sys.stderr.isatty():
            from tsr_jax.runtime.progress import ProgressBar

            self.bar = ProgressBar(
                total=epochs * epoch_size,
                initial=example_count,
                desc="Compiling",
                unit=" images",
                unit_scale=True,
                bar_format=BAR_FORMAT,
                dynamic_ncols=True,
                leave=False,
            )

    def advance(self, epoch: int, examples: int, loss: float) -> None:
        if self.bar is not None:
            self.bar.set_description_str(f"Epoch {epoch}/{self.epochs}", refresh=False)
            self.bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            self.bar.update(examples)

    def log_epoch(self, row: dict[str, Any]) -> None:
        line = f"Epoch {row['epoch']}/{self.epochs}: loss {row['loss']:.4f}"
        line += f", accuracy {row['accuracy']:.2%}"
        if "validation_accuracy" in row:
            line += f", validation {row['validation_accuracy']:.2%}"
        with contextlib.nullcontext() if self.bar is None else self.bar.external_write_mode():
            log.info("%s, %.1f s", line, row["seconds"])

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
