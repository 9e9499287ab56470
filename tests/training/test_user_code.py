"""A user's network, loss and transform, from the first check to a run that others open."""

import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import tiny_run
from flax import linen as nn
from tiny_run import read_outcome, train

import tsr_jax
from tsr_jax.errors import UserError
from tsr_jax.storage import checkpoints, runs
from tsr_jax.training import environment, tasks
from tsr_jax.training.tasks.classification_objective import _transform_unpadded

SOURCE = """\
import pathlib
import jax, jax.numpy as jnp
from flax import linen as nn

pathlib.Path(__file__).with_name("imported").touch()

class Net(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(not train, momentum=0.5)(nn.Conv(4, (3, 3), 2, use_bias=False)(x)))
        x = nn.Dropout(0.2, deterministic=not train)(x.reshape(len(x), -1))
        return nn.Dense(self.num_classes, name="last")(x)

def loss(logits, targets):
    return 100 - jnp.sum(targets * jax.nn.log_softmax(logits), axis=-1)

def blend(key, images, targets):
    return tuple(0.9 * x + 0.1 * x[::-1] for x in (images, targets))
"""
IMAGES = tiny_run.make_dataset().test.images[:4]


def create_flags(file):
    return {"network": f"{file}:Net", "loss": f"{file}:loss", "transform": f"{file}:blend"}


def write_source(directory, text=SOURCE):
    (directory / "mine.py").write_text(text)
    return directory / "mine.py"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mine")
    return train(directory / "run", **create_flags(write_source(directory)))


def test_it_learns_under_the_users_loss_and_predicts(run):
    first, second = runs.read_run(run).history
    assert 100 < second["loss"] < first["loss"]
    classifier = tsr_jax.load(run, network=create_flags(run.with_name("mine.py"))["network"])
    test = tiny_run.make_dataset().test
    is_correct = classifier.probabilities(test.images).argmax(axis=1) == test.labels
    assert is_correct.mean() == runs.read_run(run).metrics["test"]["accuracy"] > 0.9
    assert jax.eval_shape(classifier.embed, IMAGES / np.float32(255)).shape == (4, 8 * 8 * 4)


def test_it_resumes_exactly_from_a_moved_file_and_says_when_the_package_changed(
    run, tmp_path, monkeypatch, caplog
):
    train(tmp_path / "run", epochs=1, **create_flags(run.with_name("mine.py")))
    monkeypatch.setattr(environment, "compute_package_digest", lambda: "edited")
    monkeypatch.setattr(np, "__version__", "9.0")
    resumed = train(tmp_path / "run", **create_flags(write_source(tmp_path)))
    assert read_outcome(resumed) == read_outcome(run)
    assert "(now 9.0), other code of tsr_jax, so it is no longer bit for bit" in caplog.text
    now = runs.read_run(resumed).environment
    (earlier,) = now["earlier"]
    assert earlier["until_step"] == 10
    assert earlier["versions"]["numpy"] != now["versions"]["numpy"] == "9.0"


def test_batch_norm_and_dropout_agree_on_any_number_of_devices(run, tmp_path):
    settings = {"workdir": tmp_path, **create_flags(run.with_name("mine.py"))}
    tiny_run.wait_for_exit(tiny_run.start_process(settings, devices=4))
    assert runs.read_run(tmp_path).metrics["devices"] == 4
    np.testing.assert_allclose(
        tiny_run.read_weights(tmp_path), tiny_run.read_weights(run), atol=1e-4
    )


def test_opening_a_run_executes_nothing(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (marker := run.with_name("imported")).unlink(missing_ok=True)
    load = f"import tsr_jax; tsr_jax.load({str(copy)!r})"
    failed = subprocess.run([sys.executable, "-c", load], capture_output=True, text=True)
    assert "Give --network=FILE.py:Name again" in failed.stderr
    assert not marker.exists() and not list(copy.rglob("imported"))
    assert (copy / runs.CODE / "network-mine.py").read_text() == SOURCE


@pytest.mark.parametrize(
    ("old", "new"), [("nn.relu", "nn.gelu"), ("100 -", "10 -"), ("0.1 * x", "0.2 * x")]
)
def test_a_changed_file_is_refused(run, tmp_path, old, new):
    changed = create_flags(write_source(tmp_path, SOURCE.replace(old, new)))
    with pytest.raises(UserError, match="has changed since the run"):
        train(run, **changed)
    if old == "nn.relu":
        with pytest.raises(UserError, match="the weights are not its own"):
            tsr_jax.load(run, network=changed["network"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import pathlib", "import pathlb", r"line 1: import pathlb\nModuleNotFound"),
        ("class Net(", "class Net((", r"(?s)mine.py.*line \d+.*SyntaxError"),
        ("class Net", "class Other", "has no Net. It defines: Other, loss, blend"),
        ("nn.relu", "nn.rleu", r"(?s)line 12.*AttributeError"),
        ("self.num_classes, name", "5, name", r"line 7\n.*shape \[8, 43\], but gave shape \[8, 5"),
        ("axis=-1)", "axis=None)", r"line 16\n.*a loss for each image"),
        ("(images, targets))", "(images,))", "must return a pair"),
    ],
)
def test_an_error_shows_the_users_line_before_any_data_is_read(
    tmp_path, monkeypatch, old, new, message
):
    monkeypatch.setattr(tasks, "load_data", lambda _: pytest.fail("read the data"))
    config = tiny_run.TINY.replace(**create_flags(write_source(tmp_path, SOURCE.replace(old, new))))
    with pytest.raises(UserError, match=message):
        tiny_run.trainer.train(config.replace(workdir=str(tmp_path / "run")))


def test_a_fine_tune_finds_any_head_and_holds_all_that_it_needs(run, tmp_path):
    start, own = shutil.copytree(run, tmp_path / "start"), create_flags(run.with_name("mine.py"))
    tuned = own | {"init_from": str(start), "learning_rate": 0.0, "scaling": "symmetric"}
    train(tmp_path / "tuned", epochs=1, data_seed=1, **tuned)
    shutil.rmtree(start)
    after = checkpoints.read_model(train(tmp_path / "tuned", data_seed=1, **tuned))
    assert after.config.input.scaling == "unit"
    old, new = checkpoints.read_model(run).variables["params"], after.variables["params"]
    np.testing.assert_array_equal(new["Conv_0"]["kernel"], old["Conv_0"]["kernel"])
    assert old["last"]["bias"].any() and not new["last"]["bias"].any()


def test_a_notebook_passes_the_objects_themselves(tmp_path):
    class Linear(nn.Module):
        num_classes: int

        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(self.num_classes)(x.reshape(len(x), -1))

    workdir = train(tmp_path, objects={"network": Linear}, epochs=1, noise=0.0)
    assert tsr_jax.load(workdir, network=Linear).probabilities(IMAGES).shape == (4, 3)


def test_a_transform_never_sees_padding():
    values, weights = np.float32([[1], [2], [3], [-9]]), np.float32([1, 1, 1, 0])
    seen = _transform_unpadded(lambda x, y: (x[::-1], y[::-1]), values, values, weights)
    assert np.all(np.asarray(seen)[:, :3] > 0)


def test_the_optimizer_state_is_a_tree_for_any_orbax_user(run):
    import orbax.checkpoint as ocp

    directory = Path(checkpoints.read_checkpoint(run).directory, "arrays")
    tree = ocp.PyTreeCheckpointer().restore(directory)
    moments = tree["state"]["optimizer"]["0"]["mu"]
    assert jax.tree.map(np.shape, moments) == jax.tree.map(np.shape, tree["variables"]["params"])
