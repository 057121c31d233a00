"""Whole programs from seeds, and the two workflows that run them. Runners import this."""

import linecache
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from random import Random

from django.db import transaction

from django_workflows import workflow
from tests.support.journal import Journal

from .async_statements import AsyncStatements
from .source import Order, Place
from .statements import Statements
from .vocabulary import NAMESPACE, Ledger


@dataclass(frozen=True)
class Program:
    flavour: str
    seed: int
    order: Order
    source: str
    function: Callable
    # The events to send before it begins. Each has its key as its payload.
    event_keys: list

    def __str__(self):
        return f"{self.flavour}-{self.seed}-{self.order.value}"

    def start(self, run, time_unit):
        """Its callbacks write to journals that are named after `run`."""
        params = {"seed": self.seed, "run": run, "time_unit": time_unit}
        with transaction.atomic():
            instance = WORKFLOWS[self.flavour].start(params)
            for key in self.event_keys:
                instance.send_event("mail", key, key=key)
        return instance


def _write_program(source):
    body = Place()
    with source.block("async def program(step, ledger)"):
        source.line("v0, totals, trail, numbers = 0, Counter(), [], count()")
        for _ in range(source.pick(1, 2, 2, 3)):
            source.statement(body)
        # The test answers this only once the workflow is suspended, so the report is a replay's.
        source.line('await step.wait_for_event("checkpoint", type="checkpoint")')
        source.fold(body, 'totals["sum"], trail, next(numbers)')
        source.line('await step.do("report", report, ledger.run, ledger.summary(v0))')
        if source.chance(0.25):
            source.line('await step.do("end", work, ledger.ask("end", v0, failures=1))')
        source.line("return v0")


@cache
def generate(flavour, seed):
    order = list(Order)[seed % len(Order)]
    is_async = flavour == "async"
    source = (AsyncStatements if is_async else Statements)(Random(seed), order, is_async)
    _write_program(source)
    text, filename = "\n".join(source.lines) + "\n", f"<{flavour} program {seed}>"
    # Tracebacks then show the generated lines.
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    exec(compile(text, filename, "exec"), namespace := dict(NAMESPACE))
    return Program(flavour, seed, order, text, namespace["program"], source.event_keys)


def _enter(flavour, params, step):
    Journal(f"{params['run']} passages").record(None)
    ledger = Ledger(params["run"], params["time_unit"])
    return generate(flavour, params["seed"]).function(step, ledger)


@workflow("oracle-plain")
def plain_workflow(event, step):
    return _enter("plain", event.payload, step)


@workflow("oracle-async")
async def async_workflow(event, step):
    return await _enter("async", event.payload, step)


WORKFLOWS = {"plain": plain_workflow, "async": async_workflow}
