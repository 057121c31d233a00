"""A loopback proxy in front of PostgreSQL, which fails at a chosen point of a conversation."""

import asyncio
import socket
from contextlib import suppress
from threading import Event, Thread
from urllib.parse import urlsplit


def through(url, port):
    """The same database, by way of this local port and in clear text."""
    parts = urlsplit(url)
    netloc = f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{port}"
    return parts._replace(netloc=netloc, query="sslmode=disable").geturl()


class Link:
    """One client's connection. Each of its public methods is a way to fail."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        self.is_stalled = False
        self.markers_seen = 0

    def lose_reply(self, request):
        self.is_stalled = True
        self.server.write(request)
        self.client.close()

    def lose_request(self, request):
        """The server is not told, so it keeps the transaction open."""
        self.is_stalled = True
        self.client.close()

    def stall(self, request=None):
        self.is_stalled = True


class Proxy:
    def __init__(self, url):
        self._target = urlsplit(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = through(url, self._listener.getsockname()[1])
        self.is_stalled = False
        """While set, any connection that carries something stalls for good."""
        self.sprung = Event()
        self._markers, self._failure = (), None
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def trap(self, failure, *markers):
        """Once, call `failure(link, request)` when a client has sent each marker in turn."""
        self._failure, self._markers = failure, [marker.encode() for marker in markers]

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        server = await asyncio.start_server(self._connect, sock=self._listener)
        await self._closing.wait()
        server.close()

    async def _connect(self, requests, client):
        client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies, server = await asyncio.open_connection(self._target.hostname, self._target.port)
        link = Link(client, server)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._forward(link, requests, server),
                self._forward(link, replies, client),
                self._closing.wait(),
            )
        client.close()
        server.close()

    async def _forward(self, link, source, destination):
        with suppress(ConnectionError):
            while data := await source.read(1 << 20):
                if self.is_stalled:
                    link.stall()
                if destination is link.server and self._markers and not self.sprung.is_set():
                    link.markers_seen += self._markers[link.markers_seen] in data
                    if link.markers_seen == len(self._markers):
                        self.sprung.set()
                        self._failure(link, data)
                if not link.is_stalled:
                    destination.write(data)
        if not link.is_stalled:
            destination.close()
