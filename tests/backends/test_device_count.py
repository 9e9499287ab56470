"""The CPU backend on several devices, in real processes."""

import os
import subprocess
import sys

import numpy as np

from tsr_jax.storage import checkpoints

SCRIPT = """if True:
    import sys
    from unittest import mock
    import numpy as np
    from tsr_jax import train
    from tsr_jax.data.dataset import Dataset, Split
    from tsr_jax.recipes import load_recipe
    from tsr_jax.signs.classes import Classes
    from tsr_jax.training import tasks

    # Overexposed and black regions give exact ties in pooling windows.
    rng = np.random.default_rng(0)
    blocks = rng.normal(128, 250, (300, 4, 4, 1)).repeat(8, 1).repeat(8, 2)
    images = (blocks + rng.normal(0, 9, (300, 32, 32, 3))).clip(0, 255).astype(np.uint8)
    split = Split(images, rng.integers(3, size=300, dtype=np.int32))
    classes = Classes.from_names(("a", "b", "c"))
    dataset = Dataset("blocks", classes, split, None, None, fingerprint="1")
    settings = {"epochs": 7, "noisy_copies": 0, "cpu_devices": int(sys.argv[2])}
    with mock.patch.object(tasks, "load_data", lambda _: dataset):
        train.train(load_recipe("lenet", workdir=sys.argv[1], report=False, **settings))
"""


def test_the_lenet_is_bitwise_equal_on_one_and_two_devices(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    kernels = []
    for count in "12":
        command = [sys.executable, "-c", SCRIPT, tmp_path / count, count]
        subprocess.run(command, env=environment | {"JAX_PLATFORMS": "cpu"}, check=True, timeout=600)
        checkpoint = checkpoints.read_checkpoint(tmp_path / count)
        assert checkpoint.record["metrics"]["devices"] == int(count)
        kernels.append(checkpoint.model.variables["params"]["body"]["conv1"]["kernel"])
    np.testing.assert_array_equal(*kernels)


PARTITIONING_SCRIPT = """if True:
    import jax, numpy as np
    from flax import linen as nn
    from tsr_jax import backends
    from tsr_jax.core import warp

    class Residual(nn.Module):
        @nn.compact
        def __call__(self, x, warps):
            x = nn.relu(nn.Conv(32, (3, 3), 2)(warp.resample_bilinear(x, warps, 16)))
            x = x + nn.BatchNorm(False)(nn.Conv(32, (3, 3))(x))
            return nn.Dense(3)(nn.max_pool(x, (2, 2), (2, 2)).reshape(len(x), -1))

    rng, mesh = np.random.default_rng(0), jax.sharding.Mesh(np.array(jax.devices()), ("batch",))
    inputs = [rng.normal(size=shape).astype("f") for shape in ((4, 9, 9, 3), (4, 2, 3))]
    variables = jax.eval_shape(Residual().init, jax.random.key(0), *inputs)
    variables = jax.tree.map(lambda x: rng.normal(0, 0.1, x.shape).astype("f"), variables)

    def compute_loss(variables, inputs):
        return (Residual().apply(variables, *inputs, mutable="batch_stats")[0] ** 2).sum()

    def differentiate(variables, inputs):
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return jax.grad(backends.optimize_training(compute_loss))(variables, inputs)

    sharded = jax.device_put(inputs, jax.NamedSharding(mesh, jax.P("batch")))
    options = backends.get_compiler_options(fast_compile=True)
    compiled = jax.jit(differentiate).lower(variables, sharded).compile(options)
    assert "all-reduce" in compiled.as_text()
    assert "all-gather" not in compiled.as_text() and "all-to-all" not in compiled.as_text()
    expected = jax.jit(jax.grad(compute_loss), compiler_options=options)(variables, inputs)
    actual = compiled(variables, sharded)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), actual, expected)
"""


def test_a_partitioned_network_exchanges_no_activations():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(
        [sys.executable, "-c", PARTITIONING_SCRIPT], env=environment, check=True, timeout=600
    )
