"""Data parallelism: one per-device function, run on every device by `jit` on a mesh or `pmap`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tsr_jax.errors import UserError

type PyTree = Any


class Devices:
    """All devices of all hosts, along one named axis."""

    def __init__(self, parallel: str, axis: str) -> None:
        self.parallel, self.axis = parallel, axis
        devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
        self.count = len(devices)
        self.local = [devices.index(device) for device in jax.local_devices()]
        self.mesh = Mesh(np.array(devices), (axis,))

    def parallelize(self, function: Callable[..., PyTree], *, donate: bool = False) -> Any:
        """Map `function(replicated, sharded, scalars)`, whose result is equal on all devices.

        Leaves of `sharded` have a leading axis over this host's devices, which `function` does
        not see. With `donate`, the result may reuse the memory of `replicated`.
        """
        donated = (0,) if donate else ()
        if self.parallel == "pmap":
            return jax.pmap(
                function, self.axis, in_axes=(None, 0, None), out_axes=None, donate_argnums=donated
            )

        def run_on_device(replicated: PyTree, sharded: PyTree, scalars: PyTree) -> PyTree:
            return function(replicated, jax.tree.map(lambda x: x[0], sharded), scalars)

        replicated_spec, sharded_spec = PartitionSpec(), PartitionSpec(self.axis)
        mapped = jax.shard_map(
            run_on_device,
            mesh=self.mesh,
            in_specs=(replicated_spec, sharded_spec, replicated_spec),
            out_specs=replicated_spec,
            check_vma=False,  # so that collectives mean exactly what they mean under pmap
        )
        return jax.jit(mapped, donate_argnums=donated)

    def replicate(self, tree: PyTree) -> PyTree:
        return self._put(tree, PartitionSpec())

    def shard(self, tree: PyTree) -> PyTree:
        return self._put(tree, PartitionSpec(self.axis))

    def _put(self, tree: PyTree, spec: PartitionSpec) -> PyTree:
        if jax.process_count() == 1:
            return jax.device_put(tree, NamedSharding(self.mesh, spec))
        return jax.make_array_from_process_local_data(NamedSharding(self.mesh, spec), tree)


def to_host(tree: PyTree) -> PyTree:
    """Return NumPy copies, which stay valid when the originals are donated."""
    return jax.tree.map(np.array, tree)


def check_batch_size(batch_size: int, devices: int) -> None:
    if batch_size % devices:
        below = batch_size // devices * devices
        sizes = (below, below + devices) if below else (devices, 2 * devices)
        raise UserError(
            f"--batch_size={batch_size} does not divide among {devices} devices. "
            f"Use a multiple of {devices}, such as {sizes[0]} or {sizes[1]}."
        )
