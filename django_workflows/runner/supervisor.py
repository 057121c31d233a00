"""Several runner processes under one command. Each is a fresh interpreter, and shares nothing."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Sequence

from ..engine.log import logger
from .alarm import Alarm

SUPERVISED = "DJANGO_WORKFLOWS_SUPERVISED"
"""Set in a child's environment. Its standard input closes when the supervisor is gone."""
REPLACE_ME = 75
"""The exit status of a child that has drained and wants a successor."""

_CHECK_SECONDS = 0.1
_SHORTEST_LIFE = 1.0
_EXTRA_GRACE = 5.0


class Supervisor:
    def __init__(self, command: Sequence[str], processes: int, grace: float, burst: bool) -> None:
        self._command = command
        self._processes = processes
        self._grace = grace
        self._burst = burst
        self._children: dict[subprocess.Popen[bytes], float] = {}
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
                self._spawn()
            self._alarm.sleep(_CHECK_SECONDS)
            for child, born in self._reap():
                if not self._stopping and (child.returncode or not self._burst):
                    logger.warning(
                        "Runner pid %d ended with %d. Starting another.",
                        child.pid,
                        child.returncode,
                    )
                    starts.append(born + _SHORTEST_LIFE)
        self._shut_down()
        self._alarm.close()

    def _spawn(self) -> None:
        environment = os.environ | {SUPERVISED: "1"}
        child = subprocess.Popen(self._command, stdin=subprocess.PIPE, env=environment)
        self._children[child] = time.monotonic()

    def _reap(self) -> list[tuple[subprocess.Popen[bytes], float]]:
        ended = [child for child in self._children if child.poll() is not None]
        for child in ended:
            child.communicate()
        return [(child, self._children.pop(child)) for child in ended]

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
