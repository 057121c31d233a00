"""For runners only: in the tests' own process, a hook would hear every instance of the suite."""

from django_workflows import on_terminal
from tests.support.journal import Gate, Journal


@on_terminal
def report(transition):
    Gate("hook").pass_through()
    Journal("hook").record([transition.instance_id, transition.status, transition.output])
