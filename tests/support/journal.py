"""What a test and the callbacks in its runner processes share, outside the database.

Both sides name the same `Journal` or `Gate`. The files are in a directory that the `journal`
fixture makes for each test, so either may be a module-level constant.
"""

import asyncio
import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from .waiting import POLL_SECONDS, eventually

DIRECTORY_VARIABLE = "TEST_JOURNAL_DIRECTORY"


@dataclass(frozen=True)
class Journal:
    """An append-only log of JSON values that no rollback or SIGKILL takes back."""

    name: str = "runs"

    @property
    def _path(self):
        return Path(os.environ[DIRECTORY_VARIABLE], quote(self.name, safe=""))

    def record(self, line):
        # One appending write, so that concurrent lines do not interleave.
        with self._path.open("ab", buffering=0) as file:
            file.write(f"{json.dumps(line)}\n".encode())

    def lines(self):
        text = self._path.read_text() if self._path.exists() else ""
        *whole, _being_written = text.split("\n")
        return [json.loads(line) for line in whole]


class Gate:
    """A barrier: callbacks block in `pass_through()` until the test calls `open()`."""

    def __init__(self, name):
        self.name = name
        self._arrivals = Journal(f"{name}.arrivals")
        self._openings = Journal(f"{name}.openings")

    def pass_through(self, timeout=120):
        self._arrivals.record(os.getpid())
        eventually(self._openings.lines, timeout, message=f"Gate {self.name!r} is still shut")

    async def apass_through(self, timeout=120):
        self._arrivals.record(os.getpid())
        async with asyncio.timeout(timeout):
            while not self._openings.lines():
                await asyncio.sleep(POLL_SECONDS)

    def open(self):
        """Let everyone through, now and later."""
        self._openings.record(os.getpid())

    def arrivals(self):
        """The process id of each arrival so far, in order."""
        return self._arrivals.lines()

    def wait_until_reached(self, times=1, timeout=30):
        """Give the process id of arrival number `times`, once it has happened."""
        message = f"Gate {self.name!r} was not reached {times} time(s)"
        eventually(lambda: len(self.arrivals()) >= times, timeout, message=message)
        return self.arrivals()[times - 1]
