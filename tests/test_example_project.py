import re
import signal
import socket
import sqlite3
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.postgres import free_port
from tests.support.waiting import eventually

MANAGE = "example_project/manage.py"


@pytest.mark.parametrize(
    "command",
    [
        "check --fail-level WARNING",
        "makemigrations --check --dry-run",
        "sync_workflow_contracts --check --dir example_project/workflow-contracts",
        "test shop --noinput",
    ],
)
def test_the_example_passes(start_python, command):
    assert start_python(MANAGE, *command.split()).wait() == 0


@pytest.mark.sqlite
def test_the_demo_runs_orders_stops_on_ctrl_c_and_runs_again(start_python, tmp_path):
    database = tmp_path / "demo.sqlite3"
    port = free_port()
    passwords = set()

    def orders_out_of_stock():
        with closing(sqlite3.connect(database)) as shop:
            query = "SELECT count(*) FROM shop_order WHERE status = 'out_of_stock'"
            return shop.execute(query).fetchone()[0]

    for run in (1, 2):
        env = {"DATABASE_URL": f"sqlite:///{database}"}
        demo = start_python(MANAGE, "demo", "--port", port, env=env)
        demo.wait_for_log("Ctrl-C stops")
        passwords.add(re.search(r"Password: +(\S+)", demo.log)[1])
        with build_opener(ProxyHandler({})).open(re.search(r"Admin: +(\S+)", demo.log)[1]) as page:
            assert b"Log in" in page.read()
        eventually(lambda run=run: orders_out_of_stock() == run)

        demo.signal_group(signal.SIGINT)

        assert demo.wait() == 0
        with pytest.raises(ProcessLookupError):
            demo.signal_group(0)
    assert len(passwords) == 2


@pytest.mark.sqlite
def test_the_demo_refuses_a_port_in_use(start_python):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        demo = start_python(MANAGE, "demo", "--port", taken.getsockname()[1])
        assert demo.wait() == 1
    assert "Choose another port" in demo.log
