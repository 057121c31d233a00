"""The syntax of functions. Each file is parsed once."""

from __future__ import annotations

import ast
import linecache
import warnings
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import TypeAlias

Def: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef


class Sources:
    def __init__(self) -> None:
        self._files: dict[str, dict[tuple[str, int], Def]] = {}

    def of(self, function: FunctionType) -> Def | None:
        """None where there is no source, as in a shell."""
        code = function.__code__
        if code.co_filename not in self._files:
            text = "".join(linecache.getlines(code.co_filename, function.__globals__))
            self._files[code.co_filename] = {
                (node.name, [*node.decorator_list, node][0].lineno): node
                for node in _functions(_parse(text))
            }
        return self._files[code.co_filename].get((code.co_name, code.co_firstlineno))


def _parse(text: str) -> list[ast.stmt]:
    try:
        # Python gave its own warnings when it imported the file.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except SyntaxError:
        return []  # It has been edited since.


def _functions(nodes: Iterable[ast.AST]) -> Iterator[Def]:
    for node in nodes:
        if isinstance(node, Def):
            yield node
        # Statements only: expressions are most of a file, and hold no definitions.
        for block in ("body", "orelse", "handlers", "finalbody", "cases"):
            yield from _functions(getattr(node, block, ()))
