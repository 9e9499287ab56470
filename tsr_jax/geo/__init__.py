"""Geodesy, clocks, GPS readers and camera geometry. No JAX here."""
