"""From videos and photos of a drive to a list of its physical signs. Start at `job.py`."""
