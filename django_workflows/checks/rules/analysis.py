"""Walking through the code that runs on every passage.

That is the body, its branches, and the functions that they call which are in the same module or are
given `step`. A function that is only defined there, or is a step's callback, is not entered.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

from . import hazards
from .hazards import CHANCE, CLOCK, DATABASE, EVENT, MODEL, NAME, NETWORK, QUERYSET, STEP, Rule
from .resolver import Drift, Meaning, free_value, meaning_of, meaning_of_import
from .sources import Def, Sources

_WAIVER = re.compile(r"#\s*workflows:\s*ignore", re.IGNORECASE)
_LOGS = re.compile(r"builtins\.print|(logging|structlog)\..*")
_CONSUMERS = re.compile(
    r"builtins\.(list|tuple|set|dict|sorted|len|bool|sum|min|max|any|all|enumerate|zip)"
)
_MAX_DEPTH = 6


class Breach(NamedTuple):
    path: str
    line: int
    rule: Rule
    code: str


@dataclass(eq=False)
class _Closure:
    """A function's syntax, with what the names around it mean."""

    node: Def | ast.Lambda
    home: FunctionType
    names: ChainMap[str, Meaning]


def read_workflow(body: Any, sources: Sources) -> list[Breach]:
    reader = _Reader(sources)
    if closure := reader.closure_of(body):
        reader.enter(closure, [Meaning(EVENT), Meaning(STEP)], {})
    return reader.breaches


class _Reader(ast.NodeVisitor):
    """Visiting an expression gives its `Meaning`."""

    def __init__(self, sources: Sources) -> None:
        self.breaches: list[Breach] = []
        self._sources = sources
        self._stack: list[_Closure] = []
        self._excused: Sequence[Rule] = ()
        self._returned = Drift.NONE

    @property
    def _names(self) -> ChainMap[str, Meaning]:
        return self._stack[-1].names

    def closure_of(self, function: Any) -> _Closure | None:
        function = inspect.unwrap(function) if type(function) is FunctionType else None
        if type(function) is not FunctionType or inspect.isgeneratorfunction(function):
            return None
        node, code = self._sources.of(function), function.__code__
        bound = dict.fromkeys(code.co_varnames + code.co_cellvars, Meaning())
        return None if node is None else _Closure(node, function, ChainMap(bound))

    def enter(self, it: _Closure, args: Sequence[Meaning], named: Mapping[Any, Meaning]) -> Meaning:
        if len(self._stack) == _MAX_DEPTH or any(each.node is it.node for each in self._stack):
            return Meaning()
        parameters = [each.arg for each in ast.walk(it.node.args) if isinstance(each, ast.arg)]
        by_place = [each.arg for each in it.node.args.posonlyargs + it.node.args.args]
        given = dict(zip(by_place, args, strict=False)) | dict(named)
        names = it.names.new_child({name: given.get(name, Meaning()) for name in parameters})
        outer, self._returned = self._returned, Drift.NONE
        self._stack.append(_Closure(it.node, it.home, names))
        body = it.node.body
        self._visit_all(body if isinstance(body, list) else [ast.Return(body)])
        self._stack.pop()
        drift, self._returned = self._returned, outer
        return Meaning(drift=drift)

    def generic_visit(self, node: ast.AST) -> Meaning:
        return self._visit_all(ast.iter_child_nodes(node))

    def _visit_all(self, nodes: Iterable[ast.AST]) -> Meaning:
        return Meaning(drift=_drift([self.visit(node) for node in nodes]))

    def visit_Constant(self, node: ast.AST) -> Meaning:
        return Meaning()

    visit_ClassDef = visit_Constant

    def visit_Name(self, node: ast.Name) -> Meaning:
        if node.id in self._names:
            return self._names[node.id]
        return meaning_of(free_value(self._stack[-1].home, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> Meaning:
        meaning: Meaning = self.visit(node.value).attribute(node.attr)
        is_timestamp = meaning.name == f"{EVENT}.timestamp"
        return Meaning(drift=Drift.UNREPORTED) if is_timestamp else meaning

    def visit_Await(self, node: ast.Await | ast.Starred | ast.keyword) -> Any:
        return self.visit(node.value)

    visit_Starred = visit_keyword = visit_Await

    def visit_Subscript(self, node: ast.Subscript) -> Meaning:
        whole: Meaning = self.visit(node.value)
        if whole.name == QUERYSET and isinstance(node.slice, ast.Slice):
            return whole
        return Meaning(drift=_drift([self._consume(node, whole), self.visit(node.slice)]))

    def visit_Lambda(self, node: Def | ast.Lambda) -> Meaning:
        return Meaning(target=_Closure(node, self._stack[-1].home, self._names))

    def visit_FunctionDef(self, node: Def) -> Meaning:
        # A decorator could make anything of it.
        self._names[node.name] = Meaning() if node.decorator_list else self.visit_Lambda(node)
        return Meaning()

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Import(self, node: ast.Import) -> Meaning:
        for alias in node.names:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            self._names[alias.asname or module] = meaning_of_import(module)
        return Meaning()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Meaning:
        package = self._stack[-1].home.__globals__.get("__package__") or ""
        parts = [package.rsplit(".", node.level - 1)[0] if node.level else None, node.module]
        for alias in node.names:
            dotted = ".".join(filter(None, [*parts, alias.name]))
            self._names[alias.asname or alias.name] = meaning_of_import(dotted)
        return Meaning()

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign | ast.NamedExpr) -> Meaning:
        value: Meaning = Meaning() if node.value is None else self.visit(node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            self._bind(target, value)
        return value

    visit_AnnAssign = visit_NamedExpr = visit_Assign

    def visit_AugAssign(self, node: ast.AugAssign) -> Meaning:
        return self._bind(node.target, self.generic_visit(node))

    def visit_withitem(self, node: ast.withitem) -> Meaning:
        return self._bind(node.optional_vars, self.visit(node.context_expr))

    def visit_For(self, node: ast.For | ast.AsyncFor) -> Meaning:
        self._bind(node.target, self._consume(node.iter, self.visit(node.iter)))
        return self._visit_all(node.body + node.orelse)

    visit_AsyncFor = visit_For

    def visit_ListComp(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
    ) -> Meaning:
        frame, outer = self._stack[-1], self._names
        frame.names = outer.new_child()
        parts = []
        for loop in node.generators:
            parts.append(self._bind(loop.target, self._consume(loop.iter, self.visit(loop.iter))))
            parts.append(self._visit_all(loop.ifs))
        members = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        parts += [self.visit(member) for member in members]
        frame.names = outer
        # A list of branches is read as one of them.
        branch = parts[-1].target if isinstance(parts[-1].target, _Closure) else None
        return Meaning(target=branch, drift=_drift(parts))

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp

    def visit_If(self, node: ast.If | ast.While | ast.IfExp) -> Meaning:
        test = self._consume(node.test, self.visit(node.test))
        if test.drift is Drift.UNREPORTED:
            self._report(node.test, CLOCK)
        rest = self._visit_all(each for each in ast.iter_child_nodes(node) if each is not node.test)
        return Meaning(drift=_drift([test, rest]))

    visit_While = visit_IfExp = visit_If

    def visit_Return(self, node: ast.Return) -> Meaning:
        drift = self.generic_visit(node).drift
        self._returned = max(self._returned, drift)
        return Meaning()

    def visit_Call(self, node: ast.Call) -> Meaning:
        callee: Meaning = self.visit(node.func)
        if callee.name.startswith(f"{STEP}."):
            return self._step_call(node, callee.name.removeprefix(f"{STEP}."))
        with self._excusing([CLOCK, CHANCE] if _LOGS.fullmatch(callee.name) else []):
            args = [self.visit(each) for each in node.args]
            named = {each.arg: self.visit(each) for each in node.keywords}
        given = [*args, *named.values()]
        result = hazards.result_of(callee.name) or ""
        if rule := hazards.rule_against(callee.name, bool(given)):
            self._report(node, rule)
            return Meaning(result, drift=Drift.REPORTED)
        if _CONSUMERS.fullmatch(callee.name):
            given = [self._consume(node, each) for each in given]
        elif callee.name == "functools.partial" and args:
            return Meaning(target=self._followed(args[0], given))
        elif closure := self._followed(callee, given):
            return self.enter(closure, args, named)
        return Meaning(result, drift=_drift([callee, *given]))

    def _step_call(self, node: ast.Call, method: str) -> Meaning:
        arguments: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
        if arguments and method not in ("set_state", "continue_as_new"):
            name = next((k for k in node.keywords if k.arg in ("name", "id")), None)
            name_node = arguments[0] if node.args or name is None else name
            arguments.remove(name_node)
            with self._excusing([CLOCK, CHANCE, DATABASE, NETWORK]):
                drift = self.visit(name_node).drift
            if drift:
                self._report(name_node, NAME)
        # A sleep's deadline is stored when it is first reached.
        with self._excusing([CLOCK, CHANCE] if method in ("sleep", "sleep_until") else []):
            given = [self.visit(each) for each in arguments]
        for each in given if method in ("all", "race", "any", "map") else ():
            self._consume(node, each)
            if branch := self._followed(each, []):
                self.enter(branch, [], {})
        return Meaning()

    def _followed(self, callee: Meaning, given: Sequence[Meaning]) -> _Closure | None:
        target = callee.target
        if isinstance(target, _Closure):
            return target
        is_near = getattr(target, "__globals__", None) is self._stack[-1].home.__globals__
        if is_near or any(each.name == STEP for each in given):
            return self.closure_of(target)
        return None

    def _consume(self, node: ast.expr, value: Meaning) -> Meaning:
        """What iterating over, indexing or testing a value gives."""
        if value.name != QUERYSET:
            return Meaning(drift=value.drift)
        self._report(node, DATABASE)
        return Meaning(f"{MODEL}()", drift=Drift.REPORTED)

    def _bind(self, target: ast.expr | None, value: Meaning) -> Meaning:
        if isinstance(target, ast.Name):
            self._names[target.id] = value
        elif isinstance(target, ast.Starred):
            self._bind(target.value, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for member in target.elts:
                self._bind(member, Meaning(drift=value.drift))
        return value

    @contextmanager
    def _excusing(self, rules: Sequence[Rule]) -> Iterator[None]:
        outer, self._excused = self._excused, [*self._excused, *rules]
        yield
        self._excused = outer

    def _report(self, node: ast.expr | ast.keyword, rule: Rule) -> None:
        path = self._stack[-1].home.__code__.co_filename
        lines = linecache.getlines(path)[node.lineno - 1 : node.end_lineno]
        if rule not in self._excused and not _WAIVER.search("".join(lines)):
            self.breaches.append(Breach(path, node.lineno, rule, ast.unparse(node)[:100]))


def _drift(meanings: Iterable[Meaning]) -> Drift:
    return max((each.drift for each in meanings), default=Drift.NONE)
