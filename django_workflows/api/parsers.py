"""Reading a request's JSON, within limits."""

from __future__ import annotations

from typing import Any

from django.core.handlers.asgi import ASGIRequest
from rest_framework.exceptions import ParseError
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from ..serialization.json_input import parse_json


class JSONParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: Any, media_type: Any = None, parser_context: Any = None) -> Any:
        # Reading `stream` could bypass DATA_UPLOAD_MAX_MEMORY_SIZE.
        return parse_json(parser_context["request"].body, "The body")


class AlwaysJSON(DefaultContentNegotiation):
    """Each route has one format, and errors are JSON, whatever the client accepts."""

    def select_renderer(self, request: Any, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


def is_asgi(request: Request) -> bool:
    return isinstance(request._request, ASGIRequest)


def measure_body(request: Request) -> None:
    """DRF takes a body without a Content-Length, as chunks and HTTP/2 allow, for an empty one."""
    if is_asgi(request) and "CONTENT_LENGTH" not in request.META:
        request.META["CONTENT_LENGTH"] = str(len(request.body))


def read_body(request: Request) -> Any:
    """The parsed body, or None if there is none."""
    if request.stream is not None:
        return None if _is_empty_form(request) else request.data
    if "HTTP_TRANSFER_ENCODING" in request.META and not is_asgi(request):
        raise ParseError("Django cannot read a chunked body under WSGI. Send a Content-Length.")
    return None


def _is_empty_form(request: Request) -> bool:
    """What a browser's empty `FormData`, and Django's test client given no data, send."""
    boundary = (request._request.content_params or {}).get("boundary")
    return bool(boundary) and request.META.get("CONTENT_LENGTH") == str(len(f"--{boundary}--\r\n"))
