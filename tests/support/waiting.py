import time

POLL_SECONDS = 0.02


def eventually(predicate, timeout=30, *, message=None):
    """Give `predicate()`'s first true value, or fail after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{message or f'Still {value!r}'} after {timeout} s")
        time.sleep(POLL_SECONDS)
    return value
