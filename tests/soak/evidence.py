"""What the soak writes down outside the database, where no crash or rollback takes it back."""

import json
import os
import secrets
import time
from contextlib import contextmanager
from typing import NamedTuple

from django_workflows.db.transient import is_outage
from django_workflows.engine.scope import current_scope
from tests.support.journal import Journal


class Feed(Journal):
    def follow(self, finished):
        """Give each line as it is written, until the event `finished` is set."""
        self._path.touch()
        with self._path.open() as file:
            line = ""
            while not finished.is_set():
                line += file.readline()
                if line.endswith("\n"):
                    yield json.loads(line)
                    line = ""
                else:
                    time.sleep(0.005)


RUNS = Journal("runs")
SEEN = Journal("seen")
QUESTIONS = Feed("questions")
ANSWERS = Journal("answers")
DISCONNECTED = Journal("disconnected")


class Run(NamedTuple):
    """One call of a callback."""

    step: str
    attempt: int
    token: int
    pid: int
    at: float
    nonce: str
    """What it returns, so that a stored result shows which call it came from."""
    writes: bool


class Silence(NamedTuple):
    """A time in which a runner could rightly lose its instances."""

    pid: int
    start: float
    end: float


def step_name(pk, generation, key):
    return f"{pk}/{generation}/{key}"


def note_run(writes=False):
    attempt = current_scope.get().attempt
    claim = attempt.passage.claim
    step = step_name(claim.pk, claim.generation, attempt.record.key)
    nonce = secrets.token_hex(5)
    run = Run(step, attempt.number, claim.token, os.getpid(), time.time(), nonce, writes)
    RUNS.record(run)
    return run


@contextmanager
def noting_lost_connection(run):
    """A call whose own query loses its connection is rightly made again."""
    try:
        yield
    except Exception as error:
        if is_outage(error):
            DISCONNECTED.record(run.nonce)
        raise


def seen(nonce):
    """Note a result that workflow code was given."""
    SEEN.record(nonce)
    return nonce


def ask(topic):
    """Have the site send this instance an event. Gives the key to wait for."""
    claim = current_scope.get().passage.claim
    key = f"{claim.generation}:{topic}"
    QUESTIONS.record([claim.definition.name, claim.instance_id, key])
    return key
