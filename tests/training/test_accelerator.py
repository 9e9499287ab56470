"""The accelerator's training path: run on the CPU, and lowered for GPUs and TPUs."""

import re

import jax
import numpy as np
import pytest
from tiny_run import read_outcome, read_weights, train

from tsr_jax.storage import runs
from tsr_jax.training import chunks, engine
from tsr_jax.training.tasks.classification_objective import ClassificationObjective

SETTINGS = {"optimizer": "muon", "muon_learning_rate": 0.01, "schedule": "cosine", "rotate": 0.1}


@pytest.fixture(autouse=True)
def select_accelerator_path(monkeypatch):
    monkeypatch.setenv("TSR_BACKEND", "xla")
    monkeypatch.setattr(chunks, "MAX_CHUNK_STEPS", 4)
    monkeypatch.setattr(ClassificationObjective, "is_loopable", True)


def test_resident_data_matches_the_cpu_path_and_resumes(tmp_path, monkeypatch):
    dispatches, dispatch = [], engine.Engine.train

    def record_dispatch(self, state, batches, count):
        dispatches.append((set(batches), count))
        if len(dispatches) == 9:
            raise InterruptedError
        return dispatch(self, state, batches, count)

    monkeypatch.setattr(engine.Engine, "train", record_dispatch)
    resident = train(tmp_path / "resident", **SETTINGS)
    assert dispatches == [({"rows", "weights"}, count) for count in (4, 4, 2) * 2]

    with pytest.raises(InterruptedError):
        train(tmp_path / "resumed", checkpoint_seconds=0, **SETTINGS)
    assert read_outcome(train(tmp_path / "resumed", **SETTINGS)) == read_outcome(resident)
    assert len(dispatches) == 13

    monkeypatch.delenv("TSR_BACKEND")
    cpu = train(tmp_path / "cpu", **SETTINGS)
    np.testing.assert_allclose(read_weights(cpu), read_weights(resident), atol=1e-3)
    losses = [[row["loss"] for row in runs.read_run(run).history] for run in (cpu, resident)]
    np.testing.assert_allclose(*losses, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "max_bytes", "key"),
    [
        ({"network": "lenet", "conv_widths": (4,), "ema_decay": 0.9}, 1000, "images"),
        ({"zoom_widths": (4,), "scaling": "local", "light": 1, "blur": 0.3}, 10**9, "rows"),
    ],
)
def test_programs_lower_without_barriers_or_host_callbacks(
    settings, max_bytes, key, tmp_path, monkeypatch
):
    modules = []

    def lower(self, state, batches, count):
        assert key in batches  # data that does not fit is streamed
        constants = self.seed, np.int32(count), self.resident_examples
        batch = jax.tree.map(lambda x: x[None], self.task.get_examples(np.arange(4)))
        for function, arguments in (
            (engine.build_trainer(self.method, "jit", False), (state, batches, constants)),
            (engine.build_evaluator(self.task.objective, "jit"), (state.variables, batch, None)),
        ):
            exported = jax.export.export(function, platforms=("cuda", "tpu"))(*arguments)
            modules.append(exported.mlir_module())
        raise InterruptedError

    monkeypatch.setattr(chunks, "MAX_RESIDENT_BYTES", max_bytes)
    monkeypatch.setattr(engine.Engine, "train", lower)
    monkeypatch.setattr(engine.Engine, "precompile_evaluation", lambda *_: None)
    with pytest.raises(InterruptedError):
        train(tmp_path, **SETTINGS, **settings)
    assert "stablehlo.while" in modules[0]
    for text in modules:
        assert "stablehlo.convolution" in text
        assert "optimization_barrier" not in text
        assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv)", text)
