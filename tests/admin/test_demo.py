import sqlite3
from contextlib import closing

import pytest

from django_workflows.models import Status
from tests.support.postgres import free_port
from tests.support.waiting import eventually


@pytest.mark.sqlite
def test_the_demo_shows_every_status_and_keeps_getting_orders(start_python, tmp_path):
    database = tmp_path / "demo.sqlite3"
    env = {"DATABASE_URL": f"sqlite:///{database}"}

    def read(query):
        with closing(sqlite3.connect(database)) as shop:
            return {value for (value,) in shop.execute(query)}

    demo = start_python("example_project/manage.py", "demo", "--port", free_port(), env=env)
    demo.wait_for_log("Ctrl-C stops")
    orders = read("SELECT id FROM shop_order")

    eventually(lambda: read("SELECT status FROM django_workflows_instance") == set(Status.values))
    eventually(lambda: len(read("SELECT id FROM shop_order") - orders) >= 2)
