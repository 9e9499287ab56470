"""Progress bars."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):
    """tqdm's own lock is a system-wide semaphore, which starts a process to watch over it."""

    _lock = threading.RLock()
