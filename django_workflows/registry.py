"""What is registered in this process, as plain records."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias
from uuid import uuid4

from .errors import InvalidInput, InvalidParams, WorkflowNotFound
from .serialization.codec import encode
from .status import Admission
from .values.durations import Duration, parse_duration
from .values.limits import Limit, Rate, key_of
from .values.names import clean_instance_id
from .values.retries import Retries

if TYPE_CHECKING:
    from .serialization.schema import Schema

HookKind: TypeAlias = Literal["terminal", "restarted"]

_MAX_PRIORITY = 2**31 - 1

DEFAULT_QUEUE = "default"


class Partition(NamedTuple):
    """The columns by which a `Limit` and a `Rate` judge an instance."""

    limit_key: str
    admission: str
    """An `Admission`."""
    rate_key: str


@dataclass(slots=True)
class Draft:
    """An instance that has passed every check and is ready to be stored."""

    instance_id: str
    params_json: str
    priority: int
    delay: float = 0.0
    held: bool = False
    """It waits, with no deadline, until one of its running siblings ends."""
    partition: Partition | None = None
    context_json: str | None = None


@dataclass(eq=False, kw_only=True)
class Definition:
    """One version of a workflow."""

    name: str
    version: int
    function: Callable[[Any, Any], Any]
    is_async: bool
    wraps_async: bool = False
    """Its function is plain, but decorates an async one. Only calling it tells which it acts as."""
    origin: str
    """The file and line that defined it."""
    params: Schema
    output: Schema
    signals: Mapping[str, Schema] = field(default_factory=dict)
    retries: Retries | None = None
    priority: int = 0
    queue: str = DEFAULT_QUEUE
    concurrency: Limit | None = None
    rate: Rate | None = None
    retention: timedelta | None = None
    hook: HookKind | None = None
    """Set for the workflow that delivers a hook."""
    resumes_from_state: bool = False
    """Its passages need the stored state: it is a declared workflow."""

    def draft(
        self,
        params: Any,
        id: object = None,
        delay: Duration | None = None,
        priority: int | None = None,
    ) -> Draft:
        instance_id = uuid4().hex if id is None else clean_instance_id(id)
        payload = self._payload(params)
        return Draft(
            instance_id,
            encode(payload, "params"),
            self.priority if priority is None else check_priority(priority),
            0.0 if delay is None else parse_duration(delay).total_seconds(),
            partition=self.partition(payload) if self.is_limited else None,
        )

    @property
    def is_internal(self) -> bool:
        """The package starts it by itself, so people are not offered it and it has no contract."""
        return self.hook is not None

    @property
    def may_be_async(self) -> bool:
        return self.is_async or self.wraps_async

    @property
    def is_limited(self) -> bool:
        return self.concurrency is not None or self.rate is not None

    @property
    def holds_while_waiting(self) -> bool:
        return self.concurrency is not None and self.concurrency.while_waiting

    def partition(self, payload: Any) -> Partition:
        """For an instance that has not begun."""
        admission = Admission.NEEDS_RATE if self.rate else Admission.NEEDS_SLOT
        return Partition(key_of(self.concurrency, payload), admission, key_of(self.rate, payload))

    def encode_params(self, params: Any) -> str:
        return encode(self._payload(params), "params")

    def _payload(self, params: Any) -> Any:
        try:
            return self.params.validate(params)
        except InvalidParams:
            if params is not None:
                raise
        # Params that are left out have no fields, so defaults apply and missing ones are named.
        return self.params.validate({})


def check_priority(priority: object) -> int:
    if not isinstance(priority, int) or isinstance(priority, bool) or abs(priority) > _MAX_PRIORITY:
        raise InvalidInput(
            f"The priority must be a whole number within ±{_MAX_PRIORITY:,}, not {priority!r}."
        )
    return int(priority)


@dataclass(frozen=True, eq=False, kw_only=True)
class Schedule:
    """The arguments of one `schedule()`, as given: the system check reports what is wrong."""

    name: str
    expression: str
    workflow: Definition | str
    params: Any
    timezone: object
    overlap: str
    catch_up: bool
    origin: str

    @property
    def definition(self) -> Definition:
        workflow = self.workflow
        return workflow if isinstance(workflow, Definition) else registry.get(str(workflow))

    def draft(self, slot: float, by_hand: bool = False) -> Draft:
        id = f"{self.name}@{datetime.fromtimestamp(slot, UTC):%Y-%m-%dT%H:%M:%SZ}"
        return self.definition.draft(self.params, f"{id}-{uuid4().hex[:8]}" if by_hand else id)


class Registry:
    def __init__(self) -> None:
        self.versions: dict[str, dict[int, Definition]] = {}
        self.hooks: dict[HookKind, dict[str, Definition]] = {"terminal": {}, "restarted": {}}
        self.clashes: list[tuple[Definition, Definition]] = []
        self.schedules: dict[str, Schedule] = {}
        self.schedule_clashes: list[tuple[Schedule, Schedule]] = []

    def add(self, definition: Definition) -> None:
        versions = self.versions.setdefault(definition.name, {})
        earlier = versions.get(definition.version)
        # The same origin means that its module was loaded again.
        if earlier is not None and earlier.origin != definition.origin:
            self.clashes.append((earlier, definition))
        versions[definition.version] = definition
        if definition.hook:
            self.hooks[definition.hook][definition.name] = definition

    def add_schedule(self, schedule: Schedule) -> None:
        earlier = self.schedules.get(schedule.name)
        if earlier is not None and earlier.origin != schedule.origin:
            self.schedule_clashes.append((earlier, schedule))
        self.schedules[schedule.name] = schedule

    def all(self) -> list[Definition]:
        return [each for versions in self.versions.values() for each in versions.values()]

    def public(self) -> dict[str, Definition]:
        """The highest version of each workflow that is not internal, in order of name."""
        highest = (self.get(name) for name in sorted(self.versions))
        return {each.name: each for each in highest if not each.is_internal}

    def find(self, name: str, version: int | None = None) -> Definition | None:
        """That version, or the highest."""
        versions = self.versions.get(name)
        if not versions:
            return None
        return versions.get(max(versions) if version is None else version)

    def get(self, name: str, version: int | None = None) -> Definition:
        if definition := self.find(name, version):
            return definition
        which = f"named {name!r}" if version is None else f"{name!r} with version {version}"
        raise WorkflowNotFound(
            f"There is no workflow {which}. Define it in the `workflows` module of an installed "
            "app, or import it there."
        )


registry = Registry()
