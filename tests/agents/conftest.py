import time

import pytest


@pytest.fixture(autouse=True)
def in_utc():
    """Codex states a reset in local time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()
