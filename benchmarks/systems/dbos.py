"""DBOS: a client enqueues, and the worker process serves the queue."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from threading import Event
from typing import Any

import sqlalchemy
from dbos import (
    DBOS,
    DBOSClient,
    EnqueueOptions,
    SQLAlchemyDatasource,
    run_dbos_database_migrations,
)

from ..job import Job, Outcome, aperform, arun, perform, result, run
from . import count

INSERT_ROW = sqlalchemy.text("INSERT INTO project_row (number, step) VALUES (:number, :step)")


@dataclass
class Driver:
    threads: int | None = None
    connections: int = 20
    claim: int | None = None  # The queue's `worker_concurrency`.
    poll: float = 0.05
    use_async: bool = False
    transactional: bool = False  # Its transaction step, which takes SQLAlchemy and not the ORM.

    def __post_init__(self) -> None:
        url = sqlalchemy.make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg")
        self.url = url.render_as_string(hide_password=False)

    def install(self) -> None:
        run_dbos_database_migrations(self.url)
        # Our own engine, because the client's pings the server before each call.
        self.engine = sqlalchemy.create_engine(self.url)
        self.client = DBOSClient(system_database_engine=self.engine)

    def worker_arguments(self) -> list[str]:
        return ["-m", "benchmarks.systems", "dbos", json.dumps(asdict(self))]

    def start(self, job: Job) -> None:
        self.client.enqueue(self._options(job), job)

    def start_batch(self, jobs: Sequence[Job]) -> None:
        with self.engine.begin() as connection:
            for job in jobs:
                self.client.enqueue_in_transaction(connection, self._options(job), job)

    def _options(self, job: Job) -> EnqueueOptions:
        name = "async" if self.use_async else "plain"
        return {"queue_name": "jobs", "workflow_name": name, "workflow_id": str(job["number"])}

    def send(self, job: Job, payload: Any) -> None:
        self.client.send(str(job["number"]), payload)

    def count_started(self) -> int:
        return count("dbos.workflow_status")

    def count_finished(self) -> int:
        return count("dbos.workflow_status WHERE status IN ('SUCCESS', 'ERROR')")

    def count_steps(self) -> int:
        return count("dbos.operation_outputs")

    def outcomes(self) -> list[Outcome]:
        return [each.output for each in self.client.list_workflows(status="SUCCESS") if each.output]

    def serve(self) -> None:
        pool = {"pool_size": self.connections, "pool_pre_ping": False}
        DBOS(
            config={
                "name": "benchmark",
                "system_database_url": self.url,
                "db_engine_kwargs": pool,
                "max_executor_threads": self.threads,
                "log_level": "ERROR",
            }
        )
        step = self._transaction_step(pool) if self.transactional else DBOS.step()(perform)
        async_step = DBOS.step()(aperform)

        @DBOS.workflow(name="plain")
        def plain(job: Job) -> Outcome:
            return run(job, lambda index: step(job, index), DBOS.recv)

        @DBOS.workflow(name="async")
        async def asynchronous(job: Job) -> Outcome:
            return await arun(job, lambda index: async_step(job, index))

        # Before the launch, or the queue is only noticed a second later.
        client = DBOSClient(system_database_url=self.url, application_name="benchmark")
        client.register_queue("jobs", worker_concurrency=self.claim, polling_interval_sec=self.poll)
        DBOS.launch()
        Event().wait()

    def _transaction_step(self, pool: dict[str, Any]) -> Any:
        source = SQLAlchemyDatasource.create(self.url, engine_kwargs=pool)

        @source.transaction(isolation_level="READ COMMITTED")
        def insert(job: Job, index: int) -> Any:
            source.sql_session().execute(INSERT_ROW, {"number": job["number"], "step": index})
            return result(job, index)

        return insert
