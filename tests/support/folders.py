"""Where tests keep their files."""

import os


def _in_memory() -> str | None:
    """A file system in memory, if it is large and lets scripts run. A container's is often neither."""
    try:
        found = os.statvfs(folder := "/dev/shm")
    except OSError:
        return None
    is_large = found.f_bavail * found.f_frsize > 2 * 1024**3
    return folder if is_large and not found.f_flag & os.ST_NOEXEC and os.access(folder, os.W_OK) else None


MEMORY = _in_memory()
