"""Worker processes, and waiting for their work without taking their CPU."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

STALL_SECONDS = 30


class BenchmarkFailed(Exception):
    """The work was not done, or was done wrongly, so its timing means nothing."""


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise BenchmarkFailed(f"{what}: found {found}, expected {expected}.")


@dataclass
class Worker:
    process: subprocess.Popen[bytes]

    def megabytes(self) -> float:
        check("The worker's exit code", self.process.poll(), None)
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def wait_for(self, count: Callable[[], int], total: int, pause: float = 0.005) -> float:
        """Poll until `count()` reaches `total`, rarely while that is far off; give the time."""
        before, progressed = 0, time.time()
        while True:
            exit_code = self.process.poll()
            done, now = count(), time.time()
            if done >= total:
                return now
            if exit_code is not None:
                raise BenchmarkFailed(f"The worker exited with {exit_code} at {done} of {total}.")
            if now - progressed > STALL_SECONDS:
                raise BenchmarkFailed(f"The worker stalled at {done} of {total}.")
            remaining = 0.0
            if done > before:
                remaining = (total - done) * (now - progressed) / (done - before) if before else 0
                before, progressed = done, now
            time.sleep(min(max(remaining / 4, pause), 0.1))


@contextmanager
def worker(arguments: list[str], **environment: str) -> Iterator[Worker]:
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | environment) as process:
        try:
            yield Worker(process)
        finally:
            process.terminate()


def runner_arguments(*options: str) -> list[str]:
    return ["-m", "django", "run_workflows", "--verbosity=0", *options]
