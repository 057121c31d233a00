"""Generated workflows end alike, plain or async, with or without a new passage after every step.

Set REPLAY_SEEDS to try more of them.
"""

import os
from contextlib import suppress

import pytest

from django_workflows import InstanceTerminal
from django_workflows.models import WorkflowInstance
from django_workflows.registry import registry
from django_workflows.testing import Harness
from tests.support.flavours import FLAVOURS
from tests.testapp.models import Entry

from .programs import Generator, check_promises, effects, interpret

SEEDS = range(int(os.environ.get("REPLAY_SEEDS", "30")))


@pytest.fixture(autouse=True)
def _only_the_interpreter(monkeypatch):
    names = [each.name for each in interpret.values()]
    monkeypatch.setattr(registry, "versions", {name: registry.versions[name] for name in names})


def play(program, script, flavour, replay):
    with Harness(replay=replay) as harness:
        # A distant timer keeps the harness's clock from following the real one.
        anchor = interpret[flavour].start(delay="100 days")
        root = interpret[flavour].start({"path": "root", "program": program})
        elapsed = 0
        for number, (at, type, key) in enumerate(script):
            if at > elapsed:
                harness.advance(f"{at - elapsed:f} s")
                elapsed = at
            with suppress(InstanceTerminal):
                root.cancel() if type == "cancel" else root.send_event(type, number, key=key)
        harness.advance("1 day")
    anchor.delete()
    outcomes = {}
    for instance in WorkflowInstance.objects.all():
        check_promises(instance)
        path = instance.params["path"]
        consumed = [event.payload for event in instance.events.exclude(consumed_by=None)]
        ending = instance.status, instance.output, instance.error_name
        outcomes[path] = *ending, consumed, sorted(effects(path))
    WorkflowInstance.objects.all().delete()
    Entry.objects.all().delete()
    return outcomes


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_has_one_outcome(db, seed):
    generator = Generator(seed)
    program, script = generator.program(), generator.script()
    expected = play(program, script, "plain", False)
    for flavour, replay in [("async", False), *((flavour, True) for flavour in FLAVOURS)]:
        assert play(program, script, flavour, replay) == expected, (flavour, replay)
