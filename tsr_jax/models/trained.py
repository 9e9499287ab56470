"""A trained network as a plain value: everything that prediction needs, and no JAX."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tsr_jax.config import Config
from tsr_jax.models.fingerprint import Fingerprint
from tsr_jax.models.prototypes import Embedding, Prototypes
from tsr_jax.signs.classes import Classes

if TYPE_CHECKING:
    from tsr_jax.models.user_code import UserCode

type Variables = dict[str, Any]  # nested dicts of arrays: "params" and "batch_stats"

# A recipe with `unknown_share` adds two outputs after the classes: another sign, and no sign.
UNKNOWN_OUTPUTS = 2


@dataclass(frozen=True)
class TrainedModel:
    config: Config
    classes: Classes
    variables: Variables
    temperature: float = 1.0
    threshold: float = 0.0  # below this probability the answer is "unknown"
    network_fingerprint: Fingerprint | None = None  # of the user's network that was trained
    user_network: UserCode | None = None  # that network; never stored, so the user gives it again
    verifier: TrainedModel | None = None  # of a detector: rescores its proposals in context
    board_finder: TrainedModel | None = None  # of a detector: finds the zone board around a sign
    prototypes: tuple[Prototypes, ...] = ()  # steps after the head, from teaching or fine-tuning
    proposer: TrainedModel | None = None  # of a `boxes` run: what finds the signs that this names
    reference: TrainedModel | None = None  # of a fine-tuned model: the network that its guard reads

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.classes.names

    @property
    def output_count(self) -> int:
        """Of the network's head, which knows nothing of taught classes."""
        trained = self.prototypes[0].classes_before if self.prototypes else len(self.classes)
        return count_outputs(self.config, trained)

    @property
    def is_taught(self) -> bool:
        return any(step.role != "guard" for step in self.prototypes)

    def apply_prototypes(self, logits: Any, features: Any, *reference_outputs: Any) -> Any:
        """Map the head's logits and features, and those of any `reference`, to class logits."""
        if not self.prototypes:
            return logits
        own = Embedding.from_head_outputs(logits, features)
        guarded = Embedding.from_head_outputs(*reference_outputs) if self.reference else own
        for step in self.prototypes:
            embedding = guarded if step.role == "guard" else own
            logits = step.revise_logits(logits, embedding, self.temperature)
        return logits


def count_outputs(config: Config, classes: int) -> int:
    return classes + (UNKNOWN_OUTPUTS if config.augment.unknown_share else 0)
