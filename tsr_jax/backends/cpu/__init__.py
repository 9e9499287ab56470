"""Everything that exists only for CPU speed. `tsr_jax.backends` selects and applies it."""
