"""A runner that `call_command` started leaves its process as it found it."""

import gc
import threading
from copy import deepcopy

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.backends.signals import connection_created

from django_workflows import workflow
from django_workflows.db.backends import backend_of

quick = workflow("cleanup-quick", queue="cleanup")(lambda event, step: 7)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("error:unclosed <socket:ResourceWarning")
def test_a_burst_restores_settings_and_closes_what_it_opened(transactional_db, monkeypatch):
    monkeypatch.delitem(connection.settings_dict["OPTIONS"], "transaction_mode", raising=False)

    def state():
        roles = ("workflows-heartbeat", "workflows-dispatcher", "workflows-maintenance")
        return (
            deepcopy(connection.settings_dict),
            dict(vars(backend_of(connection))),
            len(connection_created.receivers),
            {each for each in threading.enumerate() if each.name in roles},
        )

    instance, before = quick.start(), state()
    call_command("run_workflows", burst=True, queue="cleanup", verbosity=0)
    gc.collect()
    assert state() == before
    assert instance.result(0) == 7
    connection.close()
