"""The sign catalogue, national codes, values and plates. Imports no JAX."""
