"""Ending or restarting this process, whatever its threads are stuck in."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import NoReturn

from django.utils.autoreload import get_child_arguments

_TIDYING_SECONDS = 3.0


class Program:
    """How this process was started, noted before any step can change it."""

    def __init__(self) -> None:
        self.command = [str(each) for each in get_child_arguments()]
        self._directory = Path.cwd()
        self._environment = dict(os.environ)

    def restart(self) -> NoReturn:
        _tidy_up()
        os.chdir(self._directory)
        os.execve(self.command[0], self.command, self._environment)

    def exit(self, status: int) -> NoReturn:
        """`sys.exit()` would wait for ever for a thread that is stuck in `asyncio.to_thread()`."""
        _tidy_up()
        os._exit(status)


def _tidy_up() -> None:
    """Let logs and telemetry be sent, unless a stuck thread holds a lock that they need."""

    def flush() -> None:
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()

    thread = Thread(target=flush, daemon=True)
    thread.start()
    thread.join(_TIDYING_SECONDS)
