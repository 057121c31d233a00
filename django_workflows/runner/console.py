"""The runner's log, for projects whose `LOGGING` has no place for it."""

from __future__ import annotations

import logging
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from threading import Event, Thread

from ..engine.log import logger

_LEVELS = {0: logging.WARNING, 1: logging.INFO}
_PAUSE_SECONDS = 0.05


class _BatchingHandler(logging.Handler):
    """Writes routine lines many at a time: a write for each would make threads queue up."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._records: deque[logging.LogRecord] = deque()
        self._waiting = Event()
        self._is_closed = False
        self._thread = Thread(target=self._serve, name="workflows-log", daemon=True)
        self._thread.start()

    def handle(self, record: logging.LogRecord) -> bool:
        if not self._thread.is_alive():
            # In a fork, the lines that were waiting are the parent's to write.
            self._records.clear()
        self._records.append(record)
        if record.levelno > logging.INFO or not self._thread.is_alive():
            self.flush()
        elif not self._waiting.is_set():
            self._waiting.set()
        return True

    def flush(self) -> None:
        assert self.lock is not None
        with self.lock, suppress(OSError, ValueError):
            records = [self._records.popleft() for _ in range(len(self._records))]
            sys.stderr.write("".join(f"{self.format(record)}\n" for record in records))
            sys.stderr.flush()

    def _serve(self) -> None:
        while not self._is_closed and self._waiting.wait():
            self._waiting.clear()
            self.flush()
            time.sleep(_PAUSE_SECONDS)

    def close(self) -> None:
        self._is_closed = True
        self._waiting.set()
        self._thread.join()
        self.flush()
        super().close()


@contextmanager
def console_logging(verbosity: int) -> Iterator[None]:
    with ExitStack() as stack:
        if not logger.hasHandlers():
            logger.addHandler(handler := stack.enter_context(closing(_BatchingHandler())))
            stack.callback(logger.removeHandler, handler)
        if logger.level == logging.NOTSET or verbosity != 1:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(_LEVELS.get(verbosity, logging.DEBUG))
        yield
