"""Steps that raise what a process is not meant to survive, or that go past a limit."""

from functools import reduce

from django_workflows import Retries, workflow
from django_workflows.conf import Settings
from django_workflows.models import WorkflowInstance, WorkflowStep

from .props import PATIENCE, RUNS, note, query, statuses, wait_for_status

LIMITS = Settings()


def recurse():
    recurse()


def fail(error):
    raise error


FAILURES = {
    "SystemExit": lambda: fail(SystemExit(3)),
    "KeyboardInterrupt": lambda: fail(KeyboardInterrupt()),
    "GeneratorExit": lambda: fail(GeneratorExit()),
    "StopIteration": lambda: next(iter(())),
    "MemoryError": lambda: fail(MemoryError()),
    "RecursionError": recurse,
    "ValueError": lambda: fail(ValueError("before\0after")),
    "TypeError": lambda: fail(TypeError("lone \ud800 surrogate")),
    "LookupError": lambda: fail(LookupError("x" * 10_000_000)),
}


@workflow("faults-raiser")
def raiser(event, step):
    way, name = event.payload
    if way == "body":
        FAILURES[name]()
    getattr(step, way)("raise", FAILURES[name])


@workflow("faults-async-raiser")
async def async_raiser(event, step):
    way, name = event.payload

    async def on_the_loop():
        FAILURES[name]()

    if way == "body":
        FAILURES[name]()
    elif way == "loop":
        await step.do("raise", on_the_loop)
    else:
        await getattr(step, way)("raise", FAILURES[name])


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth - 1), [])


VALUES = {
    "largest": lambda: "x" * (LIMITS.MAX_VALUE_SIZE - len('""')),
    "too large": lambda: "x" * (LIMITS.MAX_VALUE_SIZE - len('""') + 1),
    "deepest": lambda: nested(LIMITS.MAX_VALUE_DEPTH),
    "too deep": lambda: nested(LIMITS.MAX_VALUE_DEPTH + 1),
}


@workflow("faults-producer", retries=Retries(3, "1 ms"))
def producer(event, step):
    make = VALUES[event.instance_id]
    return step.do("make", lambda: note(event.instance_id) and make()) == make()


def test_any_exception_is_a_recorded_failure_and_the_runner_goes_on(runner):
    ways = {raiser: ["body", "do", "atomic"], async_raiser: ["body", "do", "atomic", "loop"]}
    process = runner(RUNNER_TIMEOUT="10 s")
    for flavour in ways:
        flavour.start_batch([{"params": [way, name]} for way in ways[flavour] for name in FAILURES])

    assert statuses() == {"errored": 7 * len(FAILURES)}
    for instance in WorkflowInstance.objects.all():
        way, name = instance.params
        # Python turns a StopIteration that leaves a coroutine into a RuntimeError.
        names = {name, "RuntimeError"} if name == "StopIteration" else {name}
        assert instance.error["name"] in names, (instance, way)
        assert len(instance.error_json) + len(instance.traceback) < 1_000_000
        steps = [(step.status, step.attempts) for step in instance.steps.all()]
        assert steps == ([] if way == "body" else [("errored", 1)]), (instance, way, name)
    assert producer.start(id="deepest").result(PATIENCE)
    assert process.poll() is None


def test_value_just_past_a_limit_is_refused_once(runner):
    runner(RUNNER_TIMEOUT="10 s")
    producer.start_batch([{"id": id} for id in VALUES])

    assert statuses() == {"complete": 2, "errored": 2}
    assert producer.get("largest").output is producer.get("deepest").output is True
    assert "MAX_VALUE_SIZE" in producer.get("too large").error["message"]
    assert "MAX_VALUE_DEPTH" in producer.get("too deep").error["message"]
    assert sorted(RUNS.lines()) == sorted(VALUES)


@workflow("faults-endless", retries=Retries(3, "1 ms"))
def endless(event, step):
    for number in range(LIMITS.MAX_STEPS + 5):
        step.do("s", note, number + 1)


def test_step_100001_is_refused(runner):
    instance = endless.start()
    # The history of an instance that has come nearly that far.
    query(
        f"""
        WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < %s)
        INSERT INTO {WorkflowStep._meta.db_table}
            (instance_id, number, sequence, key, status, attempts, created_at, updated_at,
                run, kind, task)
        SELECT %s, n, n, CASE n WHEN 1 THEN 'do:s' ELSE 'do:s#' || (n - 1) END, 'completed', 1,
            CURRENT_TIMESTAMP, CURRENT_TIMESTAMP, 1, 'do', ''
        FROM counter
        """,
        LIMITS.MAX_STEPS - 1,
        instance.pk,
    )
    WorkflowInstance.objects.update(token=2)
    runner(RUNNER_TIMEOUT="10 s")

    wait_for_status(instance, "errored")
    assert instance.error["name"] == "TooManySteps"
    assert "continue_as_new" in instance.error["message"]
    assert RUNS.lines() == [100_000]
