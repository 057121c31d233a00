"""The provider that is added, with no setting, where django-tenants is in use."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.db import connections


class Selection(NamedTuple):
    """Within a passage the tenant object itself is kept, for `connection.tenant`."""

    tenant: Any
    include_public: bool


class TenantSchema:
    @staticmethod
    def is_in_use() -> bool:
        return "django_tenants.postgresql_backend.base" in sys.modules

    def capture(self) -> Selection:
        connection = _connection()
        return Selection(connection.tenant, connection.include_public_schema)

    def storable(self, value: Selection) -> list[Any]:
        return [value.tenant.schema_name, value.include_public]

    @contextmanager
    def enter(self, value: Selection | list[Any] | None) -> Iterator[None]:
        before = self.capture()
        self._select(value)
        try:
            yield
        finally:
            self._select(before)

    def _select(self, value: Selection | list[Any] | None) -> None:
        if value is None:
            _connection().set_schema_to_public()
        elif not isinstance(value, Selection):
            _connection().set_schema(*value)
        elif value != self.capture():  # Each change empties the cache of content types.
            _connection().set_tenant(*value)


def _connection() -> Any:
    return connections[sys.modules["django_tenants.utils"].get_tenant_database_alias()]
