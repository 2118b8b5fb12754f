"""Identifies a process by pid and start time, since a pid alone can be reused."""

import psutil


def started(pid: int) -> float | None:
    """Seconds from boot to the start of a living process, else None. Setting the clock does not move it."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return process.create_time() - psutil.boot_time()
    except psutil.Error:
        return None


def is_alive(pid: int, start: float) -> bool:
    found = started(pid)
    return found is not None and abs(found - start) < 1.5
