"""Large tables in seconds: copies of one real row, made inside the database."""

from __future__ import annotations

from django.db import connection
from django.db.models import Model


def multiply(row: Model, copies: int, **expressions: str) -> None:
    """Insert copies of `row`. Keywords give SQL for the columns that differ, over `n` from 1.

    For example, `multiply(instance, 1_000_000, instance_id="'copy-' || n")`.
    """
    meta, quote = row._meta, connection.ops.quote_name
    values = {
        quote(str(field.column)): expressions.get(
            field.name, f"original.{quote(str(field.column))}"
        )
        for field in meta.concrete_fields
        if field is not meta.auto_field and not field.generated
    }
    select, parameters = meta.base_manager.filter(pk=row.pk).query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {quote(meta.db_table)} ({', '.join(values)}) "
            f"SELECT {', '.join(values.values()).replace('%', '%%')} "
            f"FROM ({select}) AS original, generate_series(1, %s) AS n",
            [*parameters, copies],
        )
