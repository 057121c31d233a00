"""What the runners in `test_schedule_runners` load. `SCHEDULES` holds {name: expression}."""

import json
import os

from django_workflows import schedule, workflow
from django_workflows.db import clock
from tests.support.journal import Journal


class SharedClock:
    """Stands in for the database's clock, at the time that the test last recorded."""

    def now(self):
        return Journal("clock").lines()[-1]


def note(*line):
    Journal().record(line)


@workflow("scheduled-tick")
def tick(event, step):
    step.do("note", note, event.payload, event.scheduled_for.timestamp())


clock.simulation = SharedClock() if Journal("clock").lines() else None
for name, expression in json.loads(os.environ["SCHEDULES"]).items():
    schedule(name, expression, tick, name, timezone="America/New_York", catch_up=name == "all")
