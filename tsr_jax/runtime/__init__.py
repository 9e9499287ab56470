"""Devices, hosts, workers and compiled programs."""
