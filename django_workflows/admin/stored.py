"""Stored values on a page: readable JSON, cut short where it is long."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple, TypeVar

from django.db.models import Model, QuerySet
from django.db.models.functions import Left
from django.http import Http404, HttpResponse
from django.utils.html import escape
from django.utils.safestring import mark_safe

from ..errors import UnreadableValue
from ..models import WorkflowInstance
from ..serialization.codec import to_plain

M = TypeVar("M", bound=Model)

VALUE_COLUMNS = ("params_json", "state_json", "output_json")
_LONGEST_SHOWN = 4000
_COLUMNS = {
    "steps": ("steps", "result_json"),
    "failures": ("steps", "failures_json"),
    "events": ("events", "payload_json"),
    "emissions": ("emissions", "payload_json"),
}
_TOKEN = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\]|\\.)*+")|(?P<literal>[-+.\w]+)'
)


class Shown(NamedTuple):
    html: str
    whole_url: str | None = None
    """Where the rest is, if this is only its beginning."""


def with_previews(rows: QuerySet[M], *columns: str) -> QuerySet[M]:
    """Fetch only the beginning of each column, as `<column>_preview`."""
    previews = {f"{column}_preview": Left(column, _LONGEST_SHOWN + 1) for column in columns}
    previewed: QuerySet[M] = rows.defer(*columns).annotate(**previews)
    return previewed


def show(row: Model, column: str, whole_url: str) -> Shown | None:
    text: str | None = getattr(row, f"{column}_preview")
    if text is None:
        return None
    if len(text) > _LONGEST_SHOWN:
        return Shown(escape(f"{text[:1000]}…"), whole_url)
    try:
        return Shown(as_html(to_plain(text)))
    except UnreadableValue:
        return Shown(escape(text))


def as_html(value: Any) -> str:
    # Everything between the tokens is JSON's own punctuation, so all users' text is escaped.
    return mark_safe(_TOKEN.sub(_colored, _indented(value)))


def _colored(token: re.Match[str]) -> str:
    return f'<span class="wf-{token.lastgroup}">{escape(token[0])}</span>'


def _indented(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def whole_value(instance: WorkflowInstance, kind: str, row: int) -> HttpResponse:
    """One of the instance's own values, or that of a step, an event or an emission."""
    if kind in _COLUMNS:
        relation, column = _COLUMNS[kind]
        text = getattr(instance, relation).filter(pk=row).values_list(column, flat=True).first()
    else:
        text = getattr(instance, f"{kind}_json") if f"{kind}_json" in VALUE_COLUMNS else None
    if text is None:
        raise Http404
    try:
        body, content_type = _indented(to_plain(text)), "application/json"
    except UnreadableValue:
        body, content_type = text, "text/plain"
    headers = {"X-Content-Type-Options": "nosniff"}
    return HttpResponse(body, f"{content_type}; charset=utf-8", headers=headers)
