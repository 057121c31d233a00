"""How often a runner is refused by a service that takes only 20 calls at once."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Semaphore, Thread

from django_workflows import Retries, Steps, Trigger, workflow

from . import Figure, runner
from ._sizing import CALL_SECONDS, check_outputs, completed_steps, start_copies

AT_ONCE = 20
WORKFLOWS = 5000
SECONDS = 20


class Service(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.places = Semaphore(AT_ONCE)
        self.answers: list[HTTPStatus] = []


class Handler(BaseHTTPRequestHandler):
    server: Service

    def do_GET(self) -> None:
        status = HTTPStatus.TOO_MANY_REQUESTS
        if self.server.places.acquire(blocking=False):
            time.sleep(CALL_SECONDS)
            self.server.places.release()
            status = HTTPStatus.OK
        self.server.answers.append(status)
        self.send_response_only(status)
        self.end_headers()


def call(port: int) -> int:
    with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", "/")
        status = connection.getresponse().status
    if status != HTTPStatus.OK:
        raise ConnectionError(f"The service answered {status}.")
    return status


@workflow("caller")
def caller(event: Trigger[int], step: Steps) -> int:
    return step.do("call", call, event.payload, retries=Retries(SECONDS * 2, "1 s"))


def run() -> Iterator[Figure]:
    with Service() as service:
        Thread(target=service.serve_forever, daemon=True).start()
        start_copies(caller, service.server_port, WORKFLOWS)
        with runner() as running:
            running.wait_for(completed_steps.count, 1)
            time.sleep(SECONDS)
        service.shutdown()
    check_outputs(HTTPStatus.OK)
    served, calls = service.answers.count(HTTPStatus.OK), len(service.answers)
    capacity = SECONDS * AT_ONCE / CALL_SECONDS
    yield Figure(f"Calls in {SECONDS} s", calls, "calls")
    yield Figure("Refused", 100 * (calls - served) / calls, "%", at_most=2)
    yield Figure("Served, of what the service could take", 100 * served / capacity, "%")
