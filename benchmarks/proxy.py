"""A loopback proxy that makes each round trip longer, as the way to a cloud database does."""

from __future__ import annotations

import asyncio
import multiprocessing
import selectors
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def delayed(url: str, seconds: float) -> Iterator[str]:
    """Give a URL for the same database that is `seconds` further away."""
    parts = urlsplit(url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, parts.hostname, parts.port or 5432, seconds)
        process = multiprocessing.Process(target=_serve, args=arguments)
        process.start()
        credentials, at, _ = parts.netloc.rpartition("@")
        address = f"{credentials}{at}127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield parts._replace(netloc=address).geturl()
        finally:
            process.terminate()
            process.join()


def _serve(listener: socket.socket, host: str, port: int, seconds: float) -> None:
    # epoll would round each delay up to a whole millisecond.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())

    async def forward(source: asyncio.StreamReader, to: asyncio.StreamWriter, delay: float) -> None:
        with suppress(ConnectionError):
            while data := await source.read(1 << 20):
                loop.call_later(delay, to.write, data)
        loop.call_later(delay, to.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # asyncio does this only for sockets that it made itself.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server_reader, server_writer = await asyncio.open_connection(host, port)
        await asyncio.gather(
            forward(reader, server_writer, seconds), forward(server_reader, writer, 0)
        )

    server = loop.run_until_complete(asyncio.start_server(connect, sock=listener))
    loop.run_until_complete(server.serve_forever())
