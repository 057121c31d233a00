"""Several runner processes under one command. Each is a fresh interpreter, and shares nothing.

A child starts with the writing end of a pipe in place of its standard input, and sends a pulse down
it. A child whose pulse stops is frozen, and one that cannot send it has lost its supervisor.
"""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ..conf import settings
from ..engine.log import logger
from . import threads
from .alarm import Alarm

SUPERVISED = "DJANGO_WORKFLOWS_SUPERVISED"
"""Set in a child's environment."""
REPLACE_ME = 75
"""The exit status of a child that has drained and wants a successor."""

_CHECK_SECONDS = 0.1
_SHORTEST_LIFE = 1.0
_EXTRA_GRACE = 5.0
_SILENT_TIMEOUTS = 2
"""More than one `RUNNER_TIMEOUT`: a runner that is taken for dead can rejoin, a killed one not."""


class Child(subprocess.Popen[bytes]):
    def __init__(self, command: Sequence[str], stdin: int | None = None) -> None:
        super().__init__(command, stdin=stdin, env=os.environ | {SUPERVISED: "1"})
        self.born_at = time.monotonic()
        self.silence: float | None = None
        """Seconds since its last pulse. None while it starts up, which may take any time."""

    def listen(self, pipe: int) -> None:
        while os.read(pipe, 4096):
            self.silence = 0.0
        os.close(pipe)


def send_pulses(on_orphaned: Callable[[], object]) -> None:
    """The child's side. It leaves an empty standard input for steps and their subprocesses."""
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def pulse() -> None:
        with suppress(OSError):
            while os.write(pipe, b"."):
                time.sleep(_CHECK_SECONDS)
        on_orphaned()

    threads.start("pulse", pulse)


class Supervisor:
    def __init__(self, command: Sequence[str], processes: int, grace: float, burst: bool) -> None:
        self._command = command
        self._processes = processes
        self._grace = grace
        self._burst = burst
        self._children: list[Child] = []
        self._alarm = Alarm()
        self._stopping = self._hurrying = False

    def stop(self, hurry: bool = False) -> None:
        """Safe in a signal handler: it only notes and wakes."""
        self._stopping = True
        self._hurrying |= hurry
        self._alarm.ring()

    def run(self) -> None:
        starts = [0.0] * self._processes
        while not self._stopping and (starts or self._children):
            for start in [start for start in starts if start <= time.monotonic()]:
                starts.remove(start)
                self._children.append(self._spawn())
            self._alarm.sleep(_CHECK_SECONDS)
            self._kill_silent()
            for child in self._reap():
                if not self._stopping and (child.returncode or not self._burst):
                    self._before_replacing(child)
                    starts.append(child.born_at + _SHORTEST_LIFE)
        self._shut_down()
        self._alarm.close()

    def _spawn(self) -> Child:
        ours, theirs = os.pipe()
        child = Child(self._command, stdin=theirs)
        os.close(theirs)
        threads.start("listener", child.listen, ours)
        return child

    def _kill_silent(self) -> None:
        patience = _SILENT_TIMEOUTS * settings().RUNNER_TIMEOUT.total_seconds()
        for child in self._children:
            if child.silence is None:
                continue
            # Not by the clock, or all would look silent after the whole group had been suspended.
            child.silence += _CHECK_SECONDS
            if child.silence > patience:
                logger.error(
                    "Runner pid %d has been silent for %g s. Killing it. Look for a step that "
                    "holds Python's GIL, such as a runaway regular expression.",
                    child.pid,
                    patience,
                )
                child.silence = None
                child.kill()

    def _before_replacing(self, child: Child) -> None:
        logger.warning(
            "Runner pid %d ended with %d. Starting another.", child.pid, child.returncode
        )

    def _reap(self) -> list[Child]:
        ended = [child for child in self._children if child.poll() is not None]
        self._children = [child for child in self._children if child not in ended]
        return ended

    def _shut_down(self) -> None:
        for child in self._children:
            child.terminate()
        deadline = time.monotonic() + self._grace + _EXTRA_GRACE
        while self._children:
            self._alarm.sleep(_CHECK_SECONDS / 5)
            self._reap()
            for child in self._children:
                if time.monotonic() > deadline:
                    child.kill()
                elif self._hurrying:
                    child.send_signal(signal.SIGINT)
