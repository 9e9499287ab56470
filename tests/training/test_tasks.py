import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsr_jax.config import Config
from tsr_jax.data.dataset import Dataset, Split
from tsr_jax.errors import UserError
from tsr_jax.recipes import load_recipe
from tsr_jax.signs.classes import GTSRB, Classes
from tsr_jax.training.tasks import adapt
from tsr_jax.training.tasks.classification import Classification
from tsr_jax.training.tasks.mixture import make_mixture


def split(labels, value=0):
    return Split(np.full((len(labels), 32, 32, 3), value, np.uint8), np.int32(labels))


def dataset(names, labels):
    return Dataset("own", Classes.from_names(names), split(labels), None, None, "")


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=300), st.integers(0, 99))
def test_a_plain_epoch_shows_every_image_once(labels, epoch):
    mixture = make_mixture(Config(), split(labels), None, None)
    assert sorted(mixture.sample_indices(0, epoch, shuffle=True)) == list(range(len(labels)))
    assert list(mixture.sample_indices(0, epoch, shuffle=False)) == list(range(len(labels)))


def test_order_follows_the_seed_and_the_epoch():
    mixture = make_mixture(Config(), split([0] * 50), None, None)
    orders = [
        tuple(mixture.sample_indices(*at, shuffle=True)) for at in [(0, 0), (0, 0), (0, 1), (1, 0)]
    ]
    assert orders[0] == orders[1]
    assert len(set(orders)) == 3


def test_balance_and_min_epoch_size_set_how_often_classes_appear():
    config = Config().replace(balance=0.5, min_epoch_size=4000)
    mixture = make_mixture(config, split([0] * 90 + [2] * 10), None, None)
    labels = mixture.load_examples(mixture.sample_indices(0, 0, shuffle=True))["labels"]
    assert list(np.bincount(labels)) == pytest.approx([3000, 0, 1000], abs=15)


def test_extra_images_get_their_fraction_and_keep_their_labels():
    config = Config().replace(drawn_share=0.2)
    mixture = make_mixture(config, split([0] * 900), split([1] * 100, 1), split([2] * 50, 2))
    batch = mixture.load_examples(mixture.sample_indices(0, 0, shuffle=True))
    assert list(np.bincount(batch["labels"])) == pytest.approx([720, 80, 200], abs=15)
    np.testing.assert_array_equal(batch["images"][:, 0, 0, 0], batch["labels"])


def test_what_fits_only_gtsrb_is_off_on_other_data():
    recipe = load_recipe("fast", drawn_share=0.1, unknown_share=0.1)
    assert adapt.adapt_to_data(recipe, GTSRB) == (recipe, ())
    task = Classification(recipe, dataset(("a", "b"), [0, 1]))
    assert (
        task.config.augment.flip,
        task.config.model.zoom,
        task.create_model({}).output_count,
    ) == (0, 1, 2)
    assert task.mixture.extra is None
    assert "not GTSRB" in task.notices[0]
    assert adapt.adapt_to_data(load_recipe("lenet"), Classes.from_names(("a",)))[1] == ()


def fill_variables(task, value):
    shapes = jax.eval_shape(task.objective.init, jax.random.key(0))
    return jax.tree.map(lambda leaf: np.full(leaf.shape, value), shapes)


def test_fine_tuning_keeps_the_network_and_replaces_its_head():
    first = Classification(Config().replace(conv_widths=(2, 3)), dataset(("a", "b"), [0, 1]))
    base = first.create_model(fill_variables(first, 1))
    config = adapt.adapt_to_base_model(Config().replace(color="rgb", init_from="base"), base.config)
    task = Classification(config, dataset(("x", "y", "z"), [0, 1]), base)
    body = task.initialize_variables(fill_variables(task, 2))["params"]["body"]
    assert (task.config.model.conv_widths, task.config.input.color) == ((2, 3), "gray")
    assert body["head"]["bias"].tolist() == [2, 2, 2]
    assert np.all(body["conv2"]["kernel"] == 1)
    with pytest.raises(UserError, match="--image_size=32"):
        adapt.adapt_to_base_model(Config().replace(image_size=48, init_from="base"), base.config)
