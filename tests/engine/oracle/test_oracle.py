import os
from contextlib import suppress

import pytest

from django_workflows import WorkflowFailed
from django_workflows.models import WorkflowInstance, WorkflowStep
from django_workflows.testing import Harness
from tests.support.flavours import FLAVOURS
from tests.support.journal import Journal
from tests.support.probes import history
from tests.support.waiting import eventually

from . import programs
from .checks import Run, check_consistent, check_same
from .interpreter import interpret
from .source import Order

# Python reports the refusal that a dropped generator meets as "Exception ignored".
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

HOUR = 3600
# Real time in callbacks counts against timers, so closer ones could fire in either order.
SAFE_GAP_SECONDS = 30
RUNNER_TIME_UNIT = 0.001
PROGRAMS_PER_RUNNER = 60
QUICK_SEEDS = 5


def _seeds():
    first, _, last = os.environ.get("ORACLE_SEEDS", "60").rpartition("-")
    return range(int(first), int(last) + 1) if first else range(int(last))


PROGRAMS = [programs.generate(flavour, seed) for seed in _seeds() for flavour in FLAVOURS]
BATCHES = [
    PROGRAMS[start : start + PROGRAMS_PER_RUNNER]
    for start in range(0, len(PROGRAMS), PROGRAMS_PER_RUNNER)
]


def run_in_interpreter(program):
    """Gives the run, and whether the harness has to repeat it exactly."""
    name = f"{program} interpreted"
    ending, gap = interpret(program, name, HOUR)
    decided_by_time = program.order is Order.BY_TIME and gap > SAFE_GAP_SECONDS
    return Run.read(name, ending), program.order is Order.IRRELEVANT or decided_by_time


def run_in_harness(program, *, replay):
    name = f"{program} {'replayed' if replay else 'straight'}"
    with Harness(replay=replay) as harness:
        instance = program.start(name, HOUR)
        harness.advance("3650 days")
        if history(instance).get("waitForEvent:checkpoint") == "waiting":
            instance.send_event("checkpoint")
        with suppress(WorkflowFailed, TimeoutError):
            instance.result(timeout=HOUR)
    return Run.of_instance(name, instance)


def run_on_runner(batch, runner):
    """Run all at once, and force replays by pausing. Gives the instances, by program."""
    instances = {str(each): each.start(f"{each} on a runner", RUNNER_TIME_UNIT) for each in batch}
    unfinished = WorkflowInstance.objects.filter(status__in=["active", "waiting", "paused"])
    at_checkpoint = WorkflowStep.objects.filter(key="waitForEvent:checkpoint", status="waiting")
    # Pausing after each of the first few steps is enough, and cannot starve an instance.
    steps_seen = {instance.pk: set() for instance in instances.values()}

    def steer():
        assert runner.poll() is None, "The runner has exited."
        for instance in unfinished.filter(status="waiting", steps__in=at_checkpoint):
            instance.send_event("checkpoint", event_id="once")
        for instance in unfinished.all():
            seen, steps = steps_seen[instance.pk], instance.steps.count()
            if steps not in seen and len(seen) < 4:
                seen.add(steps)
                this = WorkflowInstance.objects.filter(pk=instance.pk)
                this.pause()
                this.resume()
        return not unfinished.exists()

    # An instance that is stuck fails its own check, with its source.
    with suppress(AssertionError):
        eventually(steer, timeout=90)
    assert runner.poll() is None, "The runner has exited."
    return instances


def _marked(program):
    return pytest.param(program, marks=() if program.seed < QUICK_SEEDS else pytest.mark.slow)


@pytest.mark.parametrize("program", [_marked(each) for each in PROGRAMS], ids=str)
def test_a_program_means_the_same_in_the_harness(program, db, journal):
    print(program.source)
    expected, is_exact = run_in_interpreter(program)
    check_consistent(expected)
    for replay in (False, True):
        run = run_in_harness(program, replay=replay)
        if is_exact:
            check_same(run, expected)
        check_consistent(run)


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: f"{batch[0].seed}-{batch[-1].seed}")
def test_programs_mean_the_same_on_a_runner(batch, start_runner):
    instances = run_on_runner(batch, start_runner(modules=[programs.__name__]))
    faults = []
    for program in batch:
        run = Run.of_instance(f"{program} on a runner", instances[str(program)])
        try:
            if program.order is Order.IRRELEVANT:
                check_same(run, run_in_interpreter(program)[0])
            check_consistent(run)
            assert len(Journal(f"{run.name} passages").lines()) > 1, f"{run.name}: no replay"
        except AssertionError as fault:
            print(f"{fault}\n{program.source}")
            faults.append(str(fault).splitlines()[0][:200])
    assert not faults, "\n".join([f"{len(faults)} of {len(batch)} failed:", *faults])
