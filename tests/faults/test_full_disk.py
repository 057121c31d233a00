"""A full disk passes, so it must not error the instances whose records met it."""

import pytest
from django.db import DatabaseError, connection

from django_workflows.db.transient import is_transient


def error_of(*statements):
    with connection.cursor() as cursor, pytest.raises(DatabaseError) as caught:
        list(map(cursor.execute, statements))
    return caught.value


@pytest.mark.postgres
@pytest.mark.parametrize(("condition", "passes"), [("disk_full", True), ("check_violation", False)])
def test_on_postgresql(transactional_db, condition, passes):
    assert is_transient(error_of(f"DO $$ BEGIN RAISE {condition}; END $$")) is passes


@pytest.mark.sqlite
def test_on_sqlite(transactional_db):
    fill = "INSERT INTO testapp_entry (label) VALUES (zeroblob(500000000))"
    try:
        assert is_transient(error_of("PRAGMA max_page_count = 1", fill))
    finally:
        connection.close()
