"""Absurd. One client has one connection, so the worker process may run several clients."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from threading import Thread
from typing import Any

import psycopg
from absurd_sdk import Absurd, AsyncAbsurd, AsyncTaskContext, TaskContext
from absurdctl import BUNDLED_SCHEMA_SQL
from django.db import connection, transaction
from psycopg.types.json import set_json_loads

from ..job import Job, Outcome, aperform, arun, perform, run
from . import count


@dataclass
class Driver:
    connections: int = 1
    concurrency: int = 1  # For each connection.
    batch: int | None = None
    poll: float = 0.05
    use_async: bool = False
    transactional: bool = False  # A step and its checkpoint share Django's transaction.

    def __post_init__(self) -> None:
        self.url = os.environ["DATABASE_URL"]

    def install(self) -> None:
        self.connection = psycopg.connect(self.url, autocommit=True)
        self.connection.execute(BUNDLED_SCHEMA_SQL)
        self.client = Absurd(self.connection)
        self.client.create_queue()

    def worker_arguments(self) -> list[str]:
        return ["-m", "benchmarks.systems", "absurd", json.dumps(asdict(self))]

    def start(self, job: Job) -> None:
        self.client.spawn("job", job, queue="default")

    def start_batch(self, jobs: Sequence[Job]) -> None:
        with self.connection.transaction():
            for job in jobs:
                self.start(job)

    def send(self, job: Job, payload: Any) -> None:
        self.client.emit_event(f"go-{job['number']}", payload)

    def count_started(self) -> int:
        return count("absurd.t_default")

    def count_finished(self) -> int:
        return count("absurd.t_default WHERE state IN ('completed', 'failed')")

    def count_steps(self) -> int:
        return count("absurd.c_default")

    def outcomes(self) -> list[Outcome]:
        query = "SELECT completed_payload FROM absurd.t_default WHERE state = 'completed'"
        return [outcome for (outcome,) in self.connection.execute(query)]

    def serve(self) -> None:
        if self.use_async:
            asyncio.run(self._serve_async())
        else:
            for _ in range(self.connections - 1):
                Thread(target=self._serve_plain, daemon=True).start()
            self._serve_plain()

    def _serve_plain(self) -> None:
        if self.transactional:
            connection.ensure_connection()
            set_json_loads(json.loads, connection.connection)
        client = Absurd(connection.connection if self.transactional else self.url)
        client.register_task("job")(self._plain_task)
        client.start_worker(**self._worker_options())

    async def _serve_async(self) -> None:
        clients = [AsyncAbsurd(self.url) for _ in range(self.connections)]
        for client in clients:
            client.register_task("job")(self._async_task)
        await asyncio.gather(*(each.start_worker(**self._worker_options()) for each in clients))

    def _worker_options(self) -> dict[str, Any]:
        return {
            "concurrency": self.concurrency,
            "batch_size": self.batch,
            "poll_interval": self.poll,
        }

    def _plain_task(self, job: Job, context: TaskContext) -> Any:
        def step(index: int) -> Any:
            with transaction.atomic() if self.transactional else nullcontext():
                return context.step(f"step-{index}", lambda: perform(job, index))

        return run(job, step, lambda: context.await_event(f"go-{job['number']}"))

    async def _async_task(self, job: Job, context: AsyncTaskContext) -> Any:
        return await arun(job, lambda i: context.step(f"step-{i}", lambda: aperform(job, i)))
