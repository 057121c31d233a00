"""What the statement generators share: the text so far, and what is allowed where."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from itertools import count


class Order(Enum):
    """How a program depends on the order in which concurrent things finish."""

    # Not at all. Every run must be the same, on a runner too.
    IRRELEVANT = "irrelevant"
    # Sleeps of different lengths decide it. They last hours in the harness, which must agree with
    # the interpreter. On a runner they last milliseconds, and any order is right.
    BY_TIME = "by-time"
    # Callbacks race. Any order is right, but every replay must see the same one.
    BY_CHANCE = "by-chance"


@dataclass(frozen=True)
class Place:
    """Where in a program a statement stands."""

    # Each branch and task folds all that it sees into one variable, and passes that to its steps.
    variable: str = "v0"
    # Labels that begin with "body" are called in a fixed order.
    prefix: str = "body"
    # The loop variables around it, which keep its labels unique.
    indexes: tuple = ()
    depth: int = 0
    in_callback: bool = False
    # It may lose a race or be cancelled, so it must leave no task behind.
    interruptible: bool = False
    # The interruption may be an asyncio cancellation.
    cancellable: bool = False
    # False where an interruption would leave it open whether a step in a `finally` runs.
    cleanup_steps: bool = True
    # `step.all` gives up on waits with no timeout once a sibling has failed.
    beside_failure: bool = False

    def but(self, **changes):
        return replace(self, **changes)

    def looping(self, index):
        return self.but(indexes=(*self.indexes, index))

    def concurrent(self, variable):
        return self.but(variable=variable, prefix=self.prefix.replace("body", "branch"))

    def label(self, site):
        text = f"{self.prefix} {site}" + "".join(f".{{{index}}}" for index in self.indexes)
        return f'f"{text}"' if self.indexes else f'"{text}"'


class Source:
    """Code is written as async. For a plain program the keywords are left out."""

    def __init__(self, random, order, is_async):
        self.random = random
        self.order = order
        self.is_async = is_async
        self.shares_names = random.random() < 0.4
        self.lines = []
        self.event_keys = []
        self._indent = 0
        self._sites = count(1)

    def site(self):
        return next(self._sites)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def line(self, text):
        if not self.is_async:
            text = text.replace("await ", "").replace("async ", "")
        self.lines.append("    " * self._indent + text)

    @contextmanager
    def block(self, header):
        self.line(f"{header}:")
        self._indent += 1
        yield
        self._indent -= 1

    def fold(self, place, expression):
        self.line(f"{place.variable} = mix({place.variable}, {expression})")

    def step_name(self, place, kind):
        if self.shares_names and not place.in_callback:
            return f'"{kind}"'
        return place.label(self.site())
