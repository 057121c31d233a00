"""The runner's log, for projects whose `LOGGING` has no place for it."""

from __future__ import annotations

import logging
import sys
import time
from collections import deque
from contextlib import suppress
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
        Thread(target=self._serve, name="workflows-log", daemon=True).start()

    def handle(self, record: logging.LogRecord) -> bool:
        self._records.append(record)
        if record.levelno > logging.INFO:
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
        while self._waiting.wait():
            self._waiting.clear()
            self.flush()
            time.sleep(_PAUSE_SECONDS)


def set_up_logging(verbosity: int) -> None:
    if not logger.hasHandlers():
        logger.addHandler(_BatchingHandler())
    if logger.level == logging.NOTSET or verbosity != 1:
        logger.setLevel(_LEVELS.get(verbosity, logging.DEBUG))
