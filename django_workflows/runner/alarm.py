"""A sleep that other threads, signal handlers and a database socket can end."""

from __future__ import annotations

import socket
from contextlib import suppress
from multiprocessing.connection import wait

_LONGEST_SLEEP = 3600
"""poll() overflows past 24 days."""


class Alarm:
    def __init__(self) -> None:
        self._receiver, self._sender = socket.socketpair()
        self._receiver.setblocking(False)
        self._sender.setblocking(False)
        self._has_rung = False

    def ring(self) -> None:
        """Takes no lock, so it is safe in a signal handler."""
        if not self._has_rung:
            self._has_rung = True
            with suppress(OSError):
                self._sender.send(b"!")

    def sleep(self, seconds: float, other: int | None = None) -> bool:
        """Gives whether the `other` socket has something to read. It may end early."""
        watched = [self._receiver.fileno()] if other is None else [self._receiver.fileno(), other]
        ready = wait(watched, min(max(seconds, 0), _LONGEST_SLEEP))
        if self._receiver.fileno() in ready:
            self._receiver.recv(4096)
            self._has_rung = False
        return other in ready

    def close(self) -> None:
        self._receiver.close()
        self._sender.close()
