"""A user's train step, optimizer and schedule; EMA, callbacks, pretrained weights and freezing."""

import logging
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import tiny_run
from flax import linen as nn
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file
from tiny_run import read_outcome, read_weights, train

import tsr_jax
from tsr_jax.core import steps
from tsr_jax.errors import UserError
from tsr_jax.storage import checkpoints, runs
from tsr_jax.training import tasks
from tsr_jax.training.setup import create_setup

SOURCE = """\
import jax, jax.numpy as jnp, optax
from tsr_jax.core import steps

def forward(state, batch, key, **options):
    return steps.train_step(state, batch, key, **options)

def attack(state, batch, key, **options):
    variables = {"params": state.params, "batch_stats": state.batch_stats}
    x = batch["images"] + 0.01 * jax.random.normal(key, batch["images"].shape)
    gradient = jax.grad(lambda x: jnp.sum(state.apply_fn(variables, x, train=False)[:, 0]))(x)
    batch = batch | {"images": x + 0.01 * jnp.tanh(gradient)}
    state, metrics = steps.train_step(state, batch, key, **options)
    return state, metrics | {"brightest": batch["images"].max()}

def momentum(learning_rate):
    return optax.sgd(learning_rate, momentum=0.5)

def halving(learning_rate, total_steps):
    return optax.piecewise_constant_schedule(learning_rate, {total_steps // 2: 0.5})
"""
FUNCTIONS = {"train_step": "attack", "optimizer": "momentum", "schedule": "halving"}
MINIMAL = {"noise": 0.0, "color": "rgb", "epochs": 1}


class Network(nn.Module):
    num_classes: int
    depth: int = 1
    penalty: float = 0.0

    @nn.compact
    def __call__(self, x, train):
        x = x.mean(axis=2).reshape(len(x), -1)
        for index in range(self.depth):
            x = nn.BatchNorm(not train, name=f"norm{index}")(nn.Dense(4, name=f"dense{index}")(x))
        if train:
            x += 0.01 * jax.random.normal(self.make_rng("noise"), x.shape)
        self.sow("losses", "penalty", self.penalty)
        return nn.Dense(self.num_classes, name="head")(x)


def write_flags(directory, source=SOURCE):
    (directory / "mine.py").write_text(source)
    return {flag: f"{directory / 'mine.py'}:{name}" for flag, name in FUNCTIONS.items()}


def read_variables(workdir):
    return flatten_dict(checkpoints.read_model(workdir).variables, sep="/")


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    flags = write_flags(tmp_path_factory.mktemp("code"))
    return flags | {"ema_decay": 0.8, "clip_norm": 5.0, "warmup_steps": 2, "rotate": 0.1}


@pytest.fixture(scope="module")
def logged_run(settings, tmp_path_factory):
    """Its callback blocks until training has ended, and fails if training waits for it."""
    rows, finished, finish = [], threading.Event(), tasks.Classification.finish

    def append_row(metrics):
        assert finished.wait(timeout=600)
        rows.append(metrics)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks.Classification, "finish", lambda *args: finished.set() or finish(*args))
        workdir = tmp_path_factory.mktemp("runs") / "run"
        return train(workdir, objects={"callbacks": [append_row]}, **settings), rows


def test_callbacks_get_every_step_and_epoch_in_order(logged_run):
    workdir, rows = logged_run
    assert [row["step"] for row in rows] == [*range(1, 11), 10, *range(11, 21), 20]
    step_rows = [row for row in rows if "epoch" not in row]
    rates = [0, 0.005] + [0.01] * 8 + [0.005] * 10
    assert [row["learning_rate"] for row in step_rows] == pytest.approx(rates)
    assert all(row["gradient_norm"] > 0 and 0.8 < row["brightest"] < 1.2 for row in step_rows)
    history = runs.read_run(workdir).history
    loss = np.average([row["loss"] for row in step_rows[10:]], weights=[16] * 9 + [9])
    assert rows[-1]["train_loss"] == history[1]["loss"] == pytest.approx(loss)
    assert rows[-1]["validation_accuracy"] == history[1]["validation_accuracy"]


def test_a_custom_method_resumes_exactly_after_a_callback_fails(logged_run, settings, tmp_path):
    def fail(metrics):
        raise ConnectionError("The logger is down.")

    with pytest.raises(ConnectionError):
        train(tmp_path, objects={"callbacks": [fail]}, checkpoint_seconds=0, **settings)
    assert 0 < checkpoints.read_checkpoint(tmp_path).record["step"] < 20
    assert read_outcome(train(tmp_path, **settings)) == read_outcome(logged_run[0])


def test_a_user_step_is_independent_of_the_device_count(logged_run, settings, tmp_path):
    forward = {"train_step": settings["train_step"].replace(":attack", ":forward")}
    builtin = {"epochs": 1, "rotate": 0.1}
    changes = {
        "jit": settings,
        "pmap": builtin | forward | {"parallel": "pmap"},
        "builtin": builtin,
    }
    arguments = [change | {"workdir": tmp_path / name} for name, change in changes.items()]
    tiny_run.wait_for_exit(tiny_run.start_process(*arguments, devices=2))
    actual = {name: read_weights(tmp_path / name) for name in changes}
    assert runs.read_run(tmp_path / "jit").metrics["devices"] == 2
    np.testing.assert_allclose(actual["jit"], read_weights(logged_run[0]), atol=1e-4)
    np.testing.assert_allclose(actual["pmap"], actual["builtin"], atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new"), [("0.01 * jnp", "0.02 * jnp"), ("momentum=0.5", "0.9"), (": 0.5}", ": 0.1}")]
)
def test_changed_code_is_refused(logged_run, settings, tmp_path, old, new):
    with pytest.raises(UserError, match="has changed since the run"):
        train(logged_run[0], **settings | write_flags(tmp_path, SOURCE.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new", "changes", "message"),
    [
        ("attack(state, batch, key, **options)", "attack(state, batch, key)", {},
         r"line 7\n.*'loss'"),
        ('= batch["images"] +', '= batch["image"] +', {}, r"line 9: x = .*\nKeyError"),
        ("return state, metrics |", "return metrics |", {}, "must return a pair"),
        ("return state, metrics |", "return state,", {}, "must include loss, accuracy, count"),
        ('["images"].max()', '["weights"]', {}, r'metrics\["brightest"\] of shape \[\]'),
        ("metrics = steps.train_step(state, batch, key, **options)",
         "metrics = steps.train_step(state, batch, key)", {"parallel": "pmap"}, "Pass axis_name"),
        ("return optax.sgd", "optax.sgd", {}, r"line 15\n.*GradientTransformation, not NoneType"),
        ("momentum(learning_rate)", "momentum()", {}, r"--optimizer=mine.py:momentum .*line 15"),
        ("learning_rate, total_steps)", "step)", {}, r"--schedule=mine.py:halving .*line 18"),
        ("", "", {"optimizer": "adamww"}, "Did you mean adamw"),
        ("", "", {"freeze": "nothing"}, "matches no parameter.*body/head/kernel"),
        ("", "", {"freeze": "."}, "matches every parameter"),
        ("", "", {"freeze": "(head"}, "not a regular expression"),
        ("", "", {"network_args": "{depth: 2}"}, "must be a JSON object"),
        ("", "", {"network_args": {"deep": 2}}, "deep"),
        ("", "", {"init_from": "absent.safetensors"}, "Cannot read --init_from=absent"),
        ("", "", {"objects": {"init_from": {"other": np.ones(2)}}}, "has no tensor with the name"),
        ("", "", {"objects": {"callbacks": [lambda step, metrics: 0]}}, "with one argument"),
    ],
)  # fmt: skip
def test_errors_precede_reading_data(tmp_path, monkeypatch, old, new, changes, message):
    monkeypatch.setattr(tiny_run, "make_dataset", lambda _: pytest.fail("read the data"))
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", **write_flags(tmp_path, SOURCE.replace(old, new)) | changes)


def test_forward_mode_differentiation_bypasses_the_cpu_kernels():
    def step(state, batch, key, **options):
        variables = {"params": state.params, "batch_stats": state.batch_stats}
        images = (batch["images"],)
        _, tangent = jax.jvp(lambda x: state.apply_fn(variables, x, train=False), images, images)
        return steps.train_step(state, batch | {"labels": tangent}, key, **options)

    assert create_setup(tiny_run.TINY, train_step=step).verify().plugins.needs_native


def test_ema_is_the_stored_model_and_objects_replace_files(tmp_path):
    """Each step adds 1 to every parameter, so the debiased average has a closed form."""
    optimizer = optax.stateless_with_tree_map(lambda update, _: jnp.ones_like(update))
    objects = {"network": Network(0, depth=0), "optimizer": optimizer}
    workdir = train(tmp_path, objects=objects, ema_decay=0.5, **MINIMAL)
    values = np.arange(1, 11)
    expected = np.average(values, weights=0.5 ** (10 - values))
    np.testing.assert_allclose(read_variables(workdir)["params/head/bias"], expected, rtol=1e-5)
    latest = checkpoints.read_checkpoint(workdir).state["variables"]
    np.testing.assert_array_equal(latest["params"]["head"]["bias"], 10)


def test_pretrained_layers_load_by_name_and_stay_frozen(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tsr_jax")
    tensors = {
        "dense0.kernel": np.random.default_rng(0).normal(size=(48, 4)).astype(jnp.bfloat16),
        "params/norm0/scale": np.full(4, 2, np.float32),
        "batch_stats/norm0/mean": np.full(4, 3, np.float32),
        "head.kernel": np.ones((4, 1000), np.float32),
        "unused": np.ones(1, np.float32),
    }
    save_file(tensors, file := tmp_path / "weights.safetensors")
    changes = MINIMAL | {"init_from": str(file), "freeze": "0/", "weight_decay": 0.1}
    changes |= {"network_args": {"depth": 2, "penalty": 100}, "ema_decay": 0.9}
    changes |= {"optimizer": "noisy_sgd", "objects": {"network": Network}}
    train(tmp_path / "run", **changes)
    assert "Loaded 3: " in caplog.text and "Left new 11: batch_stats/norm0/var" in caplog.text
    assert "Skipped 2: head.kernel (shape [4, 1000], not [4, 3]), unused" in caplog.text
    file.unlink()  # a run that has begun does not need it
    variables = read_variables(workdir := train(tmp_path / "run", **changes | {"epochs": 2}))
    np.testing.assert_array_equal(variables["params/dense0/kernel"], tensors["dense0.kernel"])
    assert set(variables["params/norm0/scale"]) == {2}
    assert set(variables["batch_stats/norm0/mean"]) == {3}
    assert set(variables["batch_stats/norm0/var"]) == {1}
    assert variables["batch_stats/norm1/mean"].all() and variables["params/head/bias"].all()
    assert 100 < runs.read_run(workdir).history[-1]["loss"] < 105  # with the sown loss
    images = tiny_run.make_dataset().test.images[:2]
    assert tsr_jax.load(workdir, network=Network).probabilities(images).shape == (2, 3)
