import sqlite3
from types import SimpleNamespace

import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_workflows import Trigger, workflow
from django_workflows.conf import settings as workflow_settings

pytestmark = pytest.mark.usefixtures("empty_registry")


def only_message():
    (message,) = run_checks(tags=["workflows"])
    assert message.hint
    return message.id.removeprefix("django_workflows."), f"{message.msg} {message.hint}"


def test_a_sound_project_has_no_messages():
    assert run_checks(tags=["workflows"]) == []


@pytest.mark.parametrize(
    ("value", "id", "fragment"),
    [
        ({"runner_timout": "5 s"}, "E001", "Did you mean 'RUNNER_TIMEOUT'?"),
        ({"COLOUR": 1}, "E001", "MAX_CRASHES"),
        ({"RUNNER_TIMEOUT": 10}, "E002", "default, '10 s'"),
        ({"RUNNER_TIMEOUT": "0 s"}, "E002", "longer than zero"),
        ({"MAX_CRASHES": "3"}, "E002", "default, 3"),
        ({"MOVED_CLASSES": {"a.B": 1}}, "E002", "MOVED_CLASSES"),
        (["RUNNER_TIMEOUT"], "E002", "must be a dict"),
    ],
)
def test_bad_settings(settings, value, id, fragment):
    settings.WORKFLOWS = value
    found, text = only_message()
    assert found == id
    assert fragment in text
    with pytest.raises(ImproperlyConfigured, match="WORKFLOWS"):
        workflow_settings()


def test_a_repeated_name_and_version():
    workflow("twice")(lambda event, step: 1)
    workflow("twice", version=2)(lambda event, step: 2)
    workflow("twice")(lambda event, step: 3)
    id, text = only_message()
    assert (id, text.count(__file__)) == ("E006", 2)


def test_a_module_that_is_loaded_again_is_no_repeat():
    for _ in range(2):
        workflow("reloaded")(lambda event, step: 1)
    assert run_checks(tags=["workflows"]) == []


class Opaque:
    pass


@pytest.mark.parametrize("annotation", ["Trigger[Missing]", "Trigger[", Trigger[Opaque]])
def test_an_unusable_annotation(annotation):
    @workflow("unusable")
    def flow(event: annotation, step): ...

    id, text = only_message()
    assert id == "E007"
    assert "'unusable'" in text


def test_an_unsupported_database(monkeypatch):
    monkeypatch.setattr(connections["default"], "vendor", "mysql")
    assert only_message()[0] == "E003"


@pytest.mark.postgres
def test_an_unsupported_driver(monkeypatch):
    monkeypatch.setattr(connections["default"], "Database", SimpleNamespace(__name__="psycopg2"))
    assert only_message()[0] == "E004"


@pytest.mark.sqlite
def test_an_old_sqlite(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    assert only_message()[0] == "E005"


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("options", "id"),
    [
        ({"transaction_mode": "immediate"}, "W001"),
        ({"init_command": "pragma journal_mode = wal;"}, "W002"),
        ({"init_command": "PRAGMA journal_mode='WAL'"}, "W002"),
    ],
)
def test_sqlite_options(monkeypatch, options, id):
    monkeypatch.setitem(connections["default"].settings_dict, "OPTIONS", options)
    assert only_message()[0] == id
