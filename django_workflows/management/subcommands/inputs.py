"""Reading which instances a subcommand means, and the JSON that it is given."""

from __future__ import annotations

import sys
from argparse import ArgumentParser
from contextlib import nullcontext
from typing import Any

from django.core.management.base import CommandError

from ...conf import settings
from ...errors import InstanceNotFound
from ...models import WorkflowInstance
from ...models.lifecycle import find
from ...serialization.json_input import parse_json
from ...values.names import clean_instance_id
from ..arguments import workflow_name

_BYTES_PER_CHARACTER = 4


def add_target(parser: ArgumentParser, *, many: bool = False) -> None:
    parser.add_argument("workflow", help="Its name, or NAME/ID as logs print it.")
    parser.add_argument("id", nargs="*" if many else "?", help="The instance's id.")


def read_target(options: dict[str, Any]) -> tuple[str, list[str]]:
    name, *ids = options["workflow"].split("/", 1)
    given = options["id"]
    ids += [given] if isinstance(given, str) else given or []
    return workflow_name(name), ids


def one_instance(options: dict[str, Any]) -> WorkflowInstance:
    name, ids = read_target(options)
    if len(ids) != 1:
        raise CommandError(f"Name one instance: `{name} ID` or `{name}/ID`.")
    return get_instance(name, ids[0])


def get_instance(name: str, id: str) -> WorkflowInstance:
    """Unlike `Workflow.get`, this finds an instance whose workflow has left the code."""
    if instance := find(name, clean_instance_id(id)):
        return instance
    raise InstanceNotFound.of(name, id)


def add_json(parser: ArgumentParser, what: str) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(f"--{what}", metavar="JSON", help=f"The {what}.")
    group.add_argument(f"--{what}-file", metavar="PATH", help="A JSON file, or - for stdin.")


def read_json(options: dict[str, Any], what: str) -> Any:
    text, path = options[what], options[f"{what}_file"]
    if text is None and path is None:
        return None
    source = f"--{what}" if path is None else repr(path)
    try:
        return parse_json(text if path is None else _read(path), source)
    except OSError as error:
        raise CommandError(f"{source} cannot be read: {error.strerror}.") from None


def _read(path: str) -> bytes:
    limit = settings().MAX_VALUE_SIZE * _BYTES_PER_CHARACTER
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise CommandError(
            f'{path!r} is larger than WORKFLOWS["MAX_VALUE_SIZE"]. Pass a reference instead.'
        )
    return data
