"""Showing part of a long history. With no position asked for, the part follows the newest rows."""

from __future__ import annotations

import re
from typing import Any

from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest


def whole_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,18}", text) else None


def query_with(request: HttpRequest, **changes: object) -> str:
    """This page's query string, with parameters set or, given None, removed."""
    query = request.GET.copy()
    for name, value in changes.items():
        query.pop(name, None)
        if value is not None:
            query[name] = str(value)
    return f"?{query.urlencode()}"


class Excerpt:
    """Up to `size` rows in the order of `field`, from the position in the parameter `name`."""

    def __init__(
        self, request: HttpRequest, name: str, rows: QuerySet[Any], field: str, size: int
    ) -> None:
        self.name = name
        ordered = rows.order_by(field)
        start = whole_number(request.GET.get(name))
        self.rows = [] if start is None else list(ordered.filter(**{f"{field}__gte": start})[:size])
        self.rows = self.rows or list(ordered.reverse()[:size])[::-1]
        self.total = self.last = len(self.rows)
        self.first = 1
        self.links: dict[str, str] = {}
        self.position = getattr(self.rows[0], field) if self.rows else 0
        if start is None and self.total < size:
            return

        before = Q(**{f"{field}__lt": self.position})
        counts = rows.aggregate(total=Count("*"), before=Count(field, filter=before))
        self.total = counts["total"]
        self.first, self.last = counts["before"] + 1, counts["before"] + len(self.rows)
        targets: dict[str, int | None] = {}
        if self.first > 1:
            earlier = ordered.filter(before).reverse().values_list(field, flat=True)[:size]
            targets |= {"first": 0, "earlier": min(earlier, default=0)}
        if self.rows and self.last < self.total:
            targets |= {"later": getattr(self.rows[-1], field) + 1, "latest": None}
        self.links = {
            link: f"{query_with(request, **{name: target})}#wf-{name}"
            for link, target in targets.items()
        }
