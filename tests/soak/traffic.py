"""The site's side of the soak: it starts instances, answers their questions, and steers them."""

import time
from collections import Counter, defaultdict, deque
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event, Thread

from django.db import connection

from django_workflows import InstanceTerminal, get_workflow
from django_workflows.models import WorkflowInstance
from django_workflows.runner.retrying import keep_trying
from tests.testapp.models import Account

from . import mix
from .evidence import ANSWERS, QUESTIONS

# A transfer that is terminated or restarted half way rightly keeps the money that it took.
GENTLE = ("pause", "cancel")
ANY = (*GENTLE, "terminate", "restart")


def patiently(work):
    return keep_trying(work, connection.close)


class Site:
    def __init__(self, random):
        self.random = random
        self.started = {}
        self.steered = defaultdict(set)
        self.actions = Counter()
        self._recent = deque(maxlen=300)
        Account.objects.bulk_create(
            Account(name=number, balance=mix.OPENING_BALANCE) for number in range(mix.ACCOUNTS)
        )

    def start(self, count):
        batches = defaultdict(list)
        weights = [kind.weight for kind in mix.MIX.values()]
        for workflow in self.random.choices(list(mix.MIX), weights, k=count):
            id = str(len(self.started))
            self.started[id] = workflow.name
            self._recent.append(id)
            batches[workflow].append({"id": id, "params": mix.MIX[workflow].params(self.random)})
        for workflow, batch in batches.items():
            patiently(partial(workflow.start_batch, batch))

    def steer(self):
        """Act as an operator on an instance that has probably not ended."""
        id = self.random.choice(self._recent)
        action = self.random.choice(GENTLE if self.started[id] == mix.transfer.name else ANY)
        self.steered[id].add(action)
        rows = WorkflowInstance.objects.filter(instance_id=id)
        self.actions[action] += patiently(getattr(rows, action))

    def revive(self):
        """Resume what is paused, and retry what was caught by several kills in a row."""
        rows = WorkflowInstance.objects
        patiently(rows.filter(status="paused").resume)
        crashed = rows.filter(status="errored", error_name="RunnerCrashed")
        for instance in patiently(lambda: list(crashed.all())):
            self.steered[instance.instance_id].add("retry")
            self.actions["retry"] += patiently(crashed.filter(pk=instance.pk).retry_failed_step)

    @contextmanager
    def answering(self):
        finished = Event()
        thread = Thread(target=_answer, args=[finished], daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join(5)


def _answer(finished):
    for name, id, key in QUESTIONS.follow(finished):
        send = partial(get_workflow(name).send_event, id, "answer", key, key=key, event_id=key)
        with suppress(InstanceTerminal):
            patiently(send)
            ANSWERS.record([id, key, time.time()])
    connection.close()
