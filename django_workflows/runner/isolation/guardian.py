"""A script that forks a worker, and sees to it that nothing outlives the worker or the runner."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def main() -> None:
    runner, *descriptors = map(int, sys.argv[1:])
    for each in descriptors:
        os.set_inheritable(each, False)
    ends: list[Connection[Any, Any]] = [Connection(each) for each in descriptors]
    lifeline, channel = ends
    _outlast_stop_signals()
    sys.path[:] = lifeline.recv()
    if sys.platform == "linux":
        # Orphans become this process's children, so that not even a daemon gets away.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if worker := os.fork():
        channel.close()
        _guard(worker, runner, lifeline)
    else:
        lifeline.close()
        _restore_stop_signals_in_forks()
        import_module("django_workflows.runner.isolation.worker").serve(channel)


def _outlast_stop_signals() -> None:
    """systemd and others signal every process, but running steps are owed the runner's grace."""
    for each in _STOP_SIGNALS:
        # Programs that a step starts would inherit SIG_IGN.
        signal.signal(each, lambda *_: None)


def _restore_stop_signals_in_forks() -> None:
    """`multiprocessing` ends its processes with SIGTERM, perhaps before they have run at all."""

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    def restore() -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        unblock()

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS),
        after_in_parent=unblock,
        after_in_child=restore,
    )


def _guard(worker: int, runner: int, lifeline: Connection[object, object]) -> None:
    # Only now is `sys.path` the runner's.
    import psutil

    def kill_descendants() -> bool:
        descendants = psutil.Process().children(recursive=True)
        for each in descendants:
            with suppress(psutil.Error):
                each.kill()
        return bool(descendants)

    def watch_runner() -> None:
        # A fork of the runner would hold the lifeline open after the runner's death.
        while not lifeline.poll(1) and os.getppid() == runner:
            pass
        kill_descendants()

    Thread(target=watch_runner, daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    with suppress(OSError):
        lifeline.send(os.waitstatus_to_exitcode(ended[1]))
    # Again and again, since one may fork while the others are being killed.
    with suppress(ChildProcessError):
        while kill_descendants():
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    # Outside Linux, this is what reaches orphans.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
