"""What is done to each instance, and waited for, on either side of the upgrade."""

from collections.abc import Callable
from dataclasses import dataclass

from django_workflows.models import WorkflowInstance

from .callbacks import CALLS


@dataclass
class Until:
    description: str
    holds: Callable

    def of_children(self):
        def holds(instance):
            return any(map(self.holds, instance.children.all()))

        return Until(f"{self.description}, for a child", holds)


def status(name):
    return Until(f"it is {name}", lambda instance: instance.status == name)


def called(label, times=1):
    def holds(instance):
        return sum(call[:2] == [instance.instance_id, label] for call in CALLS.lines()) >= times

    return Until(f"{label!r} is called {times} time(s)", holds)


def recorded(key):
    return Until(f"{key!r} is recorded", lambda instance: instance.steps.filter(key=key).exists())


def other(instance_id, status):
    rows = WorkflowInstance.objects.filter(instance_id=instance_id, status=status)
    return Until(f"{instance_id} is {status}", lambda _: rows.exists())


def send(type="go", payload=None, **options):
    return lambda instance: instance.send_event(type, payload, **options)


def send_to_children(instance):
    for child in instance.children.all():
        if not child.is_finished:
            child.send_event("go")


def retry_until_complete(instance):
    if instance.status == "errored":
        instance.retry_failed_step()
    return instance.status == "complete"


WAITING, ERRORED = status("waiting"), status("errored")
GO = send()
PAUSE, RESUME = WorkflowInstance.pause, WorkflowInstance.resume
CANCEL, TERMINATE = WorkflowInstance.cancel, WorkflowInstance.terminate
RETRY, RESTART = WorkflowInstance.retry_failed_step, WorkflowInstance.restart
RETRIES = Until("retries complete it", retry_until_complete)


class Player:
    """Plays the scripts of many instances side by side. One that is stuck holds up no other."""

    def __init__(self, scripts):
        self.scripts = {id: list(script) for id, script in scripts.items() if script}
        self.failures = {}

    def advance(self):
        """Take each script up to a condition that does not hold yet. True once all have ended."""
        for id, script in list(self.scripts.items()):
            try:
                while script and self._play(script[0], id):
                    del script[0]
            except Exception as error:
                self.failures[id] = repr(error)
                script.clear()
            if not script:
                del self.scripts[id]
        return not self.scripts

    def problems(self):
        """What went wrong, by instance id."""
        stuck = {id: f"Stuck until {script[0].description}" for id, script in self.scripts.items()}
        return self.failures | stuck

    @staticmethod
    def _play(line, id):
        instance = WorkflowInstance.objects.get(instance_id=id)
        if isinstance(line, Until):
            return line.holds(instance)
        line(instance)
        return True
