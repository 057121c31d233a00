"""`@action`: functions that declared steps call by name."""

from __future__ import annotations

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, TypeAlias, TypeVar

from ..errors import WorkflowUsageError
from ..values.names import check_label
from .decorator import origin_of

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)


class Actions:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.clashes: list[tuple[str, Function, Function]] = []

    def add(self, name: str, function: Function) -> None:
        earlier = self.functions.get(name)
        if earlier is not None and origin_of(earlier) != origin_of(function):
            self.clashes.append((name, earlier, function))
        self.functions[name] = function

    def get(self, action: str | Function) -> Function:
        if not isinstance(action, str):
            return action
        if action in self.functions:
            return self.functions[action]
        close = get_close_matches(action, self.functions, 1)
        raise WorkflowUsageError(
            f"There is no action named {action!r}. "
            + (f"Did you mean {close[0]!r}? If not, register" if close else "Register")
            + " it with @action in the `workflows` module of an installed app, or import it there."
        )

    def name_of(self, action: str | Function) -> str:
        """For contracts: it leaves out the module, since moving a function changes nothing."""
        if isinstance(action, str):
            return action
        names = (name for name, function in self.functions.items() if function is action)
        unwrapped = getattr(action, "func", action)
        return next(names, str(getattr(unwrapped, "__name__", type(unwrapped).__name__)))


actions = Actions()


def action(name: str) -> Callable[[F], F]:
    """Register a function under a name that an `Action` step can call. It stays a function."""
    if callable(name):
        raise WorkflowUsageError('An action needs a name: write @action("name").')
    name = check_label(name, "action name")

    def register(function: F) -> F:
        actions.add(name, function)
        return function

    return register
