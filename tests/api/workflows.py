"""The workflows that the API's tests drive."""

from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from django_workflows import Retries, Trigger, current_tx, workflow
from tests.support.journal import Gate

FIRST_REPORT, SECOND_REPORT = Gate("first report"), Gate("second report")


@dataclass
class OrderParams:
    order_id: int
    total: Decimal


@dataclass
class Approval:
    by: str


@workflow("api.order", signals={"approved": Approval})
def order(event: Trigger[OrderParams], step):
    step.do("charge", lambda: {"amount": event.payload.total, "receipt": b"\x00\xff"})
    step.set_state({"phase": "charged"})
    approval = step.wait_for_event("approval", type="approved", timeout="2 days")
    return {"total": event.payload.total, "by": approval.payload.by}


@workflow("api:echo")
def echo(event, step):
    return event.payload


@workflow("api.listen")
def listen(event, step):
    return step.wait_for_event("note", type="note", key=event.payload).payload


def decline():
    raise RuntimeError("card declined")


@workflow("api.fail")
def fail(event, step):
    retries = Retries(1, "1 hour") if event.payload == "retry" else None
    if event.payload == "in the body":
        decline()
    step.do("outer", lambda: step.do("charge", decline, retries=retries))


@workflow("api.undo")
def undo(event, step):
    step.do("reserve", int, undo=lambda result: None)
    step.do("charge", decline)


@workflow("api.count")
def count(event, step):
    def emit_all():
        for number in range(event.payload):
            current_tx().emit(number)

    step.do("count", emit_all)
    step.wait_for_event("stop", type="stop")


@workflow("api.report")
def report(event, step):
    def work():
        for number, gate in enumerate([FIRST_REPORT, SECOND_REPORT]):
            gate.pass_through()
            current_tx().emit({"done": number})

    step.do("work", work)


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Van(BaseModel):
    kind: Literal["van"]
    status: Literal["new", "used"] = "new"


class Bike(BaseModel):
    kind: Literal["bike"]
    status: Literal["clean", "muddy"] = "clean"


@dataclass
class Route:
    """Uses what JSON Schema and OpenAPI 3.0 spell differently."""

    start: tuple[float, float]
    weight: Annotated[int, Field(gt=0)]
    vehicle: Annotated[Van | Bike, Field(discriminator="kind")]
    speed: Speed = Speed.SLOW
    note: str | None = None
    legs: list["Route"] = field(default_factory=list)


@workflow("api.deliver", version=1)
def deliver_anything(event, step):
    pass


@workflow("api.deliver", version=2)
def deliver(event: Trigger[Route], step):
    pass
