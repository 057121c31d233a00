"""One soak, from its first instance to its report."""

import logging
import time
from collections import Counter
from random import Random

from django.core.management import call_command
from django.db.models import Max

from django_workflows.models import WorkflowEvent, WorkflowInstance, WorkflowStep
from django_workflows.status import UNFINISHED

from . import checker, hanging, hungry, mix, races
from .fleet import Fleet
from .traffic import Site, patiently

_BATCH = 100
_BACKLOG = 200
_SHOWN = 5


def soak(options, cluster, directory):
    """Gives whether every guarantee held."""
    logging.getLogger("django_workflows").setLevel(logging.ERROR)
    call_command("migrate", verbosity=0)
    site = Site(Random(f"{options.seed} site"))
    random = Random(f"{options.seed} faults")
    modules = [module.__name__ for module in (mix, hungry, hanging, races)]
    if options.without:
        modules.append("tests.soak.sabotage")
    began = time.monotonic()
    with Fleet(cluster, directory, random, options.timeout, modules) as fleet, site.answering():
        fleet.wait_until_joined()
        if options.staged:
            races.stage(site, fleet)
        else:
            with hanging.locking_the_vault():
                _load(site, fleet, _plan(random, options), options)
        _settle(site, options.patience)
        fleet.stop()
    return _report(checker.Facts(site, fleet, time.monotonic() - began))


def _plan(random, options):
    """Faults by the number of instances after which they strike. Each kind comes equally often."""
    faults = [options.kinds[number % len(options.kinds)] for number in range(options.faults)]
    random.shuffle(faults)
    share = options.instances / (options.faults + 1)
    return [((n + random.uniform(0.5, 1.5)) * share, fault) for n, fault in enumerate(faults)]


def _load(site, fleet, plan, options):
    ready = WorkflowInstance.objects.ready()
    while (left := options.instances - len(site.started)) > 0:
        site.start(min(left, _BATCH))
        if not _wait_until(lambda: ready[: _BACKLOG + 1].count() <= _BACKLOG, options.patience * 4):
            print("The runners have stopped taking instances.")
            return
        site.revive()
        for _ in range(2):
            site.steer()
        fleet.sample()
        while plan and plan[0][0] <= len(site.started):
            fleet.strike(plan.pop(0)[1])
            if fleet.struck.total() % 20 == 0:
                print(f"{len(site.started):,} started, {fleet.struck.total()} faults", flush=True)


def _settle(site, patience):
    """Wait for the end of all instances, or until none has changed for `patience` seconds."""
    unfinished = WorkflowInstance.objects.filter(
        status__in=UNFINISHED, workflow_name__in=[workflow.name for workflow in mix.MIX]
    )

    def state():
        site.revive()
        return unfinished.count(), unfinished.aggregate(at=Max("updated_at"))["at"]

    while (before := patiently(state))[0]:
        if not _wait_until(lambda before=before: state() != before, patience, pause=0.2):
            return


def _wait_until(condition, seconds, pause=0.03):
    deadline = time.monotonic() + seconds
    while not patiently(condition):
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def _report(facts):
    def tally(counts):
        return f"{counts.total():,} ({', '.join(f'{n} {k}' for k, n in sorted(counts.items()))})"

    fleet = facts.fleet
    calls = facts.by_nonce.values()
    repeats = len(calls) - len({(run.step, run.attempt) for run in calls})
    retried = WorkflowStep.objects.filter(timeout_ms__isnull=False, attempts__gt=1)
    late_steps = retried.values_list("instance__workflow_name", flat=True)
    early, late = checker.memory(fleet.samples)
    print(f"Instances: {len(facts.generations):,} in {facts.seconds:.0f} s")
    print(f"Completed steps: {len(facts.results):,}; events: {WorkflowEvent.objects.count():,}")
    print(f"Logged calls: {len(calls):,}, of which {repeats:,} repeated an unrecorded one")
    print(f"Calls whose own query lost its connection: {len(facts.disconnected):,}")
    print(f"Steps that outlived a timeout: {tally(Counter(late_steps))}")
    print(f"Faults: {tally(fleet.struck)}")
    print(f"Operators' changes: {tally(facts.site.actions)}")
    print(f"First runner's memory: {early:.0f} MB in the second quarter, {late:.0f} MB in the last")
    print(f"Most connections of one runner: {max(count for _, count in fleet.samples)}")
    held = True
    for check in checker.CHECKS:
        violations = list(check(facts))
        held &= not violations
        title = check.__name__.replace("_", " ")
        print(f"VIOLATED: {title} ({len(violations)})" if violations else f"ok: {title}")
        for line in violations[:_SHOWN]:
            print(f"    {line}")
    return held
