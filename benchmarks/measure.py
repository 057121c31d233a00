"""How each kind of workload is timed and checked, the same way for every system."""

from __future__ import annotations

import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from django.db.models import Sum

from .databases import held_snapshot
from .job import Job, Outcome, expected, rows
from .processes import BenchmarkFailed, Worker, check, worker
from .proxy import delayed
from .systems import System, count
from .workloads import Method, Workload

Figures = dict[str, float]  # By unit. Tuning goes by the first.
CONNECTIONS, MEGABYTES = "most connections", "most MB"
WARM_UP = 20
RAMP_SECONDS = 5
STEADY_SECONDS = 5
STOCK_CONNECTIONS = 97  # Of a stock server's 100, three are kept for superusers.


def backlog(system: System, workload: Workload) -> Figures:
    """From the first step to the moment when the last completion can be read."""
    jobs = _jobs(workload, workload.count)
    system.start_batch(jobs)
    with _serving(system, workload) as running:
        ended = running.wait_for(system.count_finished, len(jobs))
    began = min(outcome["began"] for outcome in _checked_outcomes(system, jobs))
    steps = len(jobs) * workload.steps
    check("Steps recorded", system.count_steps(), steps)
    if workload.writes_rows:
        check("Rows", rows().count(), steps)
        check("Distinct rows", rows().values("number", "step").distinct().count(), steps)
    return {"steps/s": steps / (ended - began)}


def steady(system: System, workload: Workload) -> Figures:
    """The rate once a worker has had time to size itself, on a backlog that it cannot finish."""
    jobs = _jobs(workload, workload.count)
    if workload.work == "service":
        rows().bulk_create(rows().model(pk=n, number=n, step=0) for n in range(len(jobs)))
    system.start_batch(jobs)
    our_own = _connections()
    samples = []
    with _serving(system, workload) as running:
        began = running.wait_for(system.count_steps, 1)
        while (seconds := time.time() - began) < RAMP_SECONDS + STEADY_SECONDS:
            used = _connections() - our_own, running.megabytes()
            samples.append((seconds, system.count_steps(), *used))
            time.sleep(0.2)
    times, steps, connections, megabytes = zip(*samples, strict=True)
    if steps[-1] > 0.75 * len(jobs) * workload.steps:
        raise BenchmarkFailed(f"A backlog of {len(jobs)} is too short to keep this worker busy.")
    if max(connections) > STOCK_CONNECTIONS:
        raise BenchmarkFailed(f"A stock server would refuse {max(connections)} connections.")
    _check_work_so_far(system, workload)
    # A line through the counts, because steps that wait equally long end in waves.
    ramp = sum(seconds < RAMP_SECONDS for seconds in times)
    rate = statistics.linear_regression(times[ramp:], steps[ramp:]).slope
    return {"steps/s": rate, CONNECTIONS: max(connections), MEGABYTES: max(megabytes)}


def starts(system: System, workload: Workload) -> Figures:
    jobs = _jobs(workload, WARM_UP + workload.count)
    for job in jobs[:WARM_UP]:
        system.start(job)
    began = time.perf_counter()
    if workload.method == "batch":
        system.start_batch(jobs[WARM_UP:])
    else:
        for job in jobs[WARM_UP:]:
            system.start(job)
    seconds = time.perf_counter() - began
    check("Workflows stored", system.count_started(), len(jobs))
    return {"starts/s": workload.count / seconds}


def wake(system: System, workload: Workload) -> Figures:
    """From just before the send to the workflow's next line."""
    jobs = _jobs(workload, workload.count)
    system.start_batch(jobs)
    with _serving(system, workload) as running:
        running.wait_for(system.count_steps, len(jobs))
        time.sleep(0.5)  # From their first step into their wait.
        sent = _paced(jobs, 25, lambda job: system.send(job, expected(job, 1)))
        running.wait_for(system.count_finished, len(jobs))
    return {"ms p50": _latencies(sent, _checked_outcomes(system, jobs))["ms p50"]}


def arrivals(system: System, workload: Workload) -> Figures:
    """From just before the start to the workflow's last line."""
    jobs = _jobs(workload, WARM_UP + workload.count)
    system.start_batch(jobs[:WARM_UP])
    with _serving(system, workload) as running:
        running.wait_for(system.count_finished, WARM_UP)
        started = _paced(jobs[WARM_UP:], 100, system.start)
        running.wait_for(system.count_finished, len(jobs))
    return _latencies(started, _checked_outcomes(system, jobs)[WARM_UP:])


METHODS: dict[Method, Callable[[System, Workload], Figures]] = {
    "backlog": backlog,
    "steady": steady,
    "starts": starts,
    "batch": starts,
    "wake": wake,
    "arrivals": arrivals,
}


def _jobs(workload: Workload, total: int) -> list[Job]:
    return [{"number": n, "steps": workload.steps, "work": workload.work} for n in range(total)]


@contextmanager
def _serving(system: System, workload: Workload) -> Iterator[Worker]:
    url = os.environ["DATABASE_URL"]
    with ExitStack() as stack:
        if workload.hold_snapshot:
            stack.enter_context(held_snapshot(url))
        if workload.delay:
            url = stack.enter_context(delayed(url, workload.delay))
        yield stack.enter_context(worker(system.worker_arguments(), DATABASE_URL=url))


def _checked_outcomes(system: System, jobs: list[Job]) -> list[Outcome]:
    outcomes = {each["number"]: each for each in system.outcomes() if each["correct"]}
    check("Workflows with the right output", len(outcomes), len(jobs))
    return [outcomes[job["number"]] for job in jobs]


def _check_work_so_far(system: System, workload: Workload) -> None:
    numbers = [each["number"] for each in system.outcomes() if each["correct"]]
    check("Some workflows finished", bool(numbers), True)
    check("Workflows with the right output", len(numbers), system.count_finished())
    if workload.work == "service":
        written = rows().filter(pk__in=numbers, step=workload.steps)
        check("Finished workflows whose row each step wrote once", written.count(), len(numbers))
        writes = rows().aggregate(all=Sum("step"))["all"]
        check("Each recorded step wrote", writes >= system.count_steps(), True)


def _connections() -> int:
    clients = "datname = current_database() AND backend_type = 'client backend'"
    return count(f"pg_stat_activity WHERE {clients}")


def _paced(jobs: list[Job], per_second: float, act: Callable[[Job], None]) -> list[float]:
    """Act at random moments, which cannot fall in step with a poll; give the times."""
    gaps = random.Random(0)
    due = time.time()
    times = []
    for job in jobs:
        due += gaps.expovariate(per_second)
        time.sleep(max(0, due - time.time()))
        times.append(time.time())
        act(job)
    return times


def _latencies(times: list[float], outcomes: list[Outcome]) -> Figures:
    delays = [1000 * (each["ended"] - at) for at, each in zip(times, outcomes, strict=True)]
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    return {"ms p50": percentiles[49], "ms p99": percentiles[98]}
