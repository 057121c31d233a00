"""Shared commits. Whatever is waiting goes in one statement, with no timer."""

from __future__ import annotations

from collections import deque
from threading import Event, Lock

from ..db.private import PrivateSession
from ..engine.changes import Change, Finish
from ..store.committing import commit
from . import threads
from .retrying import keep_trying

_TEXT_AT_ONCE = 8_000_000
_LOCKED_PAUSE_SECONDS = 0.005


class Writer:
    def __init__(self, alias: str) -> None:
        self.session = PrivateSession(alias)
        self._queue: deque[Change] = deque()
        self._locked: list[Change] = []
        self._locked_pause = _LOCKED_PAUSE_SECONDS
        self._writing = Lock()
        self._waiting = Event()
        self._is_closed = False
        self._failure: BaseException | None = None
        self._thread = threads.start("writer", self._serve)

    def send(self, change: Change, *, wake: bool = True) -> None:
        self._queue.append(change)
        if wake and not self._waiting.is_set():
            self._waiting.set()

    def write_now(self) -> None:
        """Write on the calling thread, which spares a lone passage two thread switches."""
        if self._writing.acquire(blocking=False):
            try:
                self._write_batch()
            except BaseException as error:
                # The writer's to die of. Raised here, it would pass for the workflow's own error.
                self._failure = error
            finally:
                self._writing.release()
        if self._queue or self._locked or self._failure:
            self._waiting.set()

    def _serve(self) -> None:
        while not self._is_closed:
            self._waiting.wait(self._locked_pause if self._locked else None)
            self._waiting.clear()
            with self._writing:
                if self._failure:
                    raise self._failure
                self._write_batch()
                while self._queue:
                    self._write_batch()

    def _write_batch(self) -> None:
        # Changes that met a lock go first, which keeps each instance's changes in order.
        batch, size = self._locked, 0
        while self._queue and size < _TEXT_AT_ONCE:
            batch.append(change := self._queue.popleft())
            for row in change.steps:
                size += len(row.get("result_json") or "")
            if type(change.ending) is Finish:
                size += len(change.ending.output_json or "")
        if not batch:
            return
        self._locked = self._write(batch)
        self._locked_pause = (
            min(self._locked_pause * 1.5, 0.1) if self._locked else _LOCKED_PAUSE_SECONDS
        )
        locked = set(self._locked)
        for change in batch:
            if change.done is not None and change not in locked:
                change.done()

    def _write(self, batch: list[Change]) -> list[Change]:
        """Gives the changes whose instances were locked."""
        try:
            return keep_trying(lambda: commit(self.session, batch), self.session.reset)
        except Exception as error:
            claims = list(dict.fromkeys(change.claim for change in batch))
            if len(claims) == 1:
                claims[0].reject(error)
                return []
        # Halve the batch until the record that the database rejects is alone.
        first = set(claims[: len(claims) // 2])
        return [
            *self._write([change for change in batch if change.claim in first]),
            *self._write([change for change in batch if change.claim not in first]),
        ]

    def close(self) -> None:
        self._is_closed = True
        self._waiting.set()
        self._thread.join()
        with self._writing:
            self.session.reset()
