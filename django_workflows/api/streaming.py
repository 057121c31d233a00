"""An instance's emissions as they arrive, one JSON object a line.

The server reads the stream after the view has returned, so no transaction is open, even under
`ATOMIC_REQUESTS`. Django buffers an iterator of the wrong kind, hence one for each protocol.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.db import connections
from django.http import StreamingHttpResponse
from rest_framework.renderers import JSONRenderer

from ..models import WorkflowEmission, WorkflowInstance
from ..models.tables import database_alias
from ..status import UNFINISHED
from .serializers import Emission

NDJSON = "application/x-ndjson"
STREAM_SECONDS = 25.0
_POLL_SECONDS = 0.1
_ROWS_AT_ONCE = 200
_HEADERS = {
    "Cache-Control": "no-store",
    # These keep GZipMiddleware and nginx from holding lines back.
    "Content-Encoding": "identity",
    "X-Accel-Buffering": "no",
}


def stream_emissions(pk: int, *, after: int, once: bool, asgi: bool) -> StreamingHttpResponse:
    feed = _Feed(pk, after, once)
    lines = aiter(feed) if asgi else iter(feed)
    return StreamingHttpResponse(lines, content_type=NDJSON, headers=_HEADERS)


class _Feed:
    def __init__(self, pk: int, after: int, once: bool) -> None:
        self._running = WorkflowInstance.objects.filter(pk=pk, status__in=UNFINISHED)
        self._emissions = WorkflowEmission.objects.filter(instance=pk)
        self._after = after
        self._once = once
        self._deadline = time.monotonic() + STREAM_SECONDS
        self._pause: float | None = 0.0
        """How long to wait before the next poll; None if there is to be none."""

    def __iter__(self) -> Iterator[bytes]:
        while self._pause is not None:
            time.sleep(self._pause)
            yield self._poll()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._pause is not None:
            await asyncio.sleep(self._pause)
            yield await sync_to_async(self._poll)()

    def _poll(self) -> bytes:
        # The status first, so that whatever was emitted before the end is among the rows.
        may_grow = not self._once and self._running.exists()
        rows = list(self._emissions.filter(pk__gt=self._after)[:_ROWS_AT_ONCE])
        _return_connection_to_pool()
        if rows:
            self._after = rows[-1].pk
        if may_grow and time.monotonic() >= self._deadline:
            self._pause = None
        elif len(rows) == _ROWS_AT_ONCE:
            self._pause = 0.0
        else:
            self._pause = _POLL_SECONDS if may_grow else None
        return b"".join(JSONRenderer().render(Emission.show(row)) + b"\n" for row in rows)


def _return_connection_to_pool() -> None:
    """Otherwise a handful of idle streams would leave the site without connections."""
    connection = connections[database_alias()]
    if connection.settings_dict["OPTIONS"].get("pool") and not connection.in_atomic_block:
        connection.close()
