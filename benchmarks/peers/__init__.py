"""What tsr_jax is compared with, in PyTorch. Nothing here imports tsr_jax or JAX."""
