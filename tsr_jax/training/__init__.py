"""The parts of `tsr_jax.train`: the loop, its compiled functions, and the tasks."""
