"""The crash tests prove nothing unless their tools do what they claim."""

import signal

import psycopg
import pytest

from tests.support.journal import Gate
from tests.testapp.models import Entry

CHILD = """
import django
django.setup()
from tests.support.journal import Gate, Journal
from tests.testapp.models import Entry

Journal().record("before")
Gate("middle").pass_through()
Journal().record("after")
Entry.objects.create(label="from the child")
"""


def test_a_child_passes_an_opened_gate_and_writes_to_the_test_database(start_python, journal):
    child = start_python("-c", CHILD)
    assert Gate("middle").wait_until_reached() == child.pid
    assert journal.lines() == ["before"]

    Gate("middle").open()

    assert child.wait() == 0
    assert journal.lines() == ["before", "after"]
    assert Entry.objects.get().label == "from the child"


def test_reaping_ends_a_frozen_child(start_python, journal):
    child = start_python("-c", CHILD)
    Gate("middle").wait_until_reached()
    child.send_signal(signal.SIGSTOP)

    child.reap()

    assert child.returncode == -signal.SIGKILL
    assert journal.lines() == ["before"]


@pytest.mark.postgres
def test_a_crashed_cluster_recovers_its_commits_and_takes_new_settings(postgres_cluster):
    with psycopg.connect(postgres_cluster.url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7 AS number")

    postgres_cluster.crash()
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(postgres_cluster.url)
    postgres_cluster.settings["cluster_name"] = "it's back"
    postgres_cluster.start()

    assert "automatic recovery in progress" in postgres_cluster.log
    with psycopg.connect(postgres_cluster.url) as connection:
        row = connection.execute("SELECT number, current_setting('cluster_name') FROM kept")
        assert row.fetchone() == (7, "it's back")


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ("def test(): pytest.skip('no browser')", False),
        ("pytest.importorskip('not_installed')", False),
        ("def test(): pytest.skip('needs Django 6.0')", True),
        ("def test(): pytest.xfail('known')", True),
    ],
)
@pytest.mark.sqlite
def test_skips_can_be_made_fatal(start_python, tmp_path, source, passes):
    module = tmp_path / "test_skipping.py"
    module.write_text(f"import pytest\n{source}\n")
    environment = {"FAIL_ON_SKIP": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    child = start_python("-m", "pytest", "-p", "tests.support.skips", module, env=environment)

    assert (child.wait() == 0) == passes
    assert ("FAIL_ON_SKIP is set" in child.log) != passes
