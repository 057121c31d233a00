import time
from dataclasses import dataclass
from decimal import Decimal

from django.db.models import F, QuerySet

from django_workflows import (
    NonRetryableError,
    ReceivedEvent,
    Retries,
    Steps,
    Trigger,
    current_tx,
    workflow,
)

from . import onboarding, provider, takings  # noqa: F401 - two of them define workflows.
from .models import Order, OrderLine, Payment, Product

APPROVAL = "order.approved"
REJECTION = "order.rejected"
PROVIDER_RETRIES = Retries(8, "1 s", backoff="exponential", max_delay="1 min")
BATCH_SIZE = 10
AISLES = ["beans", "teas", "mugs", "filters", "grinders", "machines", "spares", "gifts"]


@dataclass
class OrderParams:
    order_id: int
    total: Decimal


@dataclass
class Charge:
    order: OrderParams
    reference: str


@dataclass
class CatalogueRow:
    name: str
    price: Decimal
    stock: int


class OutOfStock(NonRetryableError):
    pass


class CardDeclined(NonRetryableError):
    pass


class Rejected(NonRetryableError):
    pass


@workflow("process-order")
def process_order(event: Trigger[OrderParams], step: Steps) -> list[str]:
    """A failure or a cancel at any point gives back the money and then the stock."""
    order = event.payload
    step.atomic("reserve stock", reserve_stock, order, undo=release_stock)
    step.do("charge", charge, order, retries=PROVIDER_RETRIES, undo=refund)

    decision: ReceivedEvent = step.race(
        "decision",
        lambda: step.wait_for_event("approval", type=APPROVAL, timeout="2 days"),
        lambda: step.wait_for_event("rejection", type=REJECTION),
    )
    if decision.type == REJECTION:
        raise Rejected(decision.payload)

    lines = step.atomic("approve", approve, order)
    tracking_numbers = step.invoke_many("parcels", ship_parcel, lines)
    step.atomic("mark shipped", set_status, order, Order.Status.SHIPPED)
    return tracking_numbers


@workflow("ship-parcel")
def ship_parcel(event: Trigger[int], step: Steps) -> str:
    """Each line of an order travels in a parcel of its own."""
    step.sleep("packing", "10 s")
    return step.do("hand over", hand_over, event.payload, retries=PROVIDER_RETRIES)


@workflow("import-catalogue")
def import_catalogue(event: Trigger[list[CatalogueRow]], step: Steps) -> int:
    rows = event.payload
    batches = [rows[start : start + BATCH_SIZE] for start in range(0, len(rows), BATCH_SIZE)]
    step.set_state({"phase": "importing", "rows": len(rows)})
    counts = step.map(
        "batches", lambda rows: step.do("import", import_batch, rows), batches, limit=4
    )
    step.set_state({"phase": "done", "rows": len(rows)})
    return sum(counts)


@workflow("take-stock")
def take_stock(event: Trigger[None], step: Steps) -> int:
    """Slow work, to watch as it runs."""
    shelves: list[int] = step.map(
        "aisles", lambda aisle: step.do(f"count {aisle}", count_shelves, aisle), AISLES, limit=3
    )
    return sum(shelves)


def reserve_stock(order: OrderParams) -> OrderParams:
    current_tx().on_terminal_error(set_status, order, Order.Status.OUT_OF_STOCK)
    for line in _unshipped(order):
        enough = Product.objects.filter(pk=line.product_id, stock__gte=line.quantity)
        if not enough.update(stock=F("stock") - line.quantity):
            # The step is one transaction, so this puts the earlier lines back too.
            raise OutOfStock(f"Not enough stock for {line}.")
    return order


def release_stock(order: OrderParams) -> None:
    for line in _unshipped(order):
        Product.objects.filter(pk=line.product_id).update(stock=F("stock") + line.quantity)
    unpaid = Order.objects.filter(pk=order.order_id, status=Order.Status.PLACED)
    unpaid.update(status=Order.Status.CANCELLED)


def charge(order: OrderParams) -> Charge:
    """After a crash this may run again: the key keeps the provider from charging twice, and
    `tx.mutate` writes only in the transaction that records the step."""
    tx = current_tx()
    tx.on_terminal_error(set_status, order, Order.Status.PAYMENT_FAILED)
    try:
        reference = provider.charge(order.total, idempotency_key=tx.idempotency_key)
    except provider.Declined as error:
        raise CardDeclined(str(error)) from error
    tx.mutate(record_payment, order, reference, order.total)
    tx.mutate(set_status, order, Order.Status.AWAITING_APPROVAL)
    return Charge(order, reference)


def refund(paid: Charge) -> None:
    """Parcels that have left stay paid for. Every parcel's workflow has ended by now."""
    tx, order = current_tx(), paid.order
    shipped = OrderLine.objects.filter(order_id=order.order_id).exclude(tracking_number="")
    amount = order.total - sum(line.total for line in shipped)
    if amount > 0:
        reference = provider.refund(paid.reference, amount, idempotency_key=tx.idempotency_key)
        tx.mutate(record_payment, order, reference, -amount)
    if not shipped:
        status = Order.Status.REFUNDED
    else:
        status = Order.Status.PARTLY_SHIPPED if _unshipped(order) else Order.Status.SHIPPED
    tx.mutate(set_status, order, status)


def approve(order: OrderParams) -> list[int]:
    set_status(order, Order.Status.APPROVED)
    return [line.pk for line in _unshipped(order)]


def hand_over(line_id: int) -> str:
    tx = current_tx()
    number = provider.ship(idempotency_key=tx.idempotency_key)
    tx.mutate(OrderLine.objects.filter(pk=line_id).update, tracking_number=number)
    return number


def import_batch(rows: list[CatalogueRow]) -> int:
    tx = current_tx()
    for done, row in enumerate(rows, 1):
        values = {"price": row.price, "stock": row.stock}
        tx.mutate(Product.objects.update_or_create, name=row.name, defaults=values)
        tx.emit({"product": row.name, "done": done, "of": len(rows)})
    return len(rows)


def count_shelves(aisle: str) -> int:
    shelves = len(aisle)
    for shelf in range(1, shelves + 1):
        time.sleep(0.6)
        current_tx().emit({"shelf": shelf, "of": shelves})
    return shelves


def record_payment(order: OrderParams, reference: str, amount: Decimal) -> None:
    Payment.objects.create(order_id=order.order_id, reference=reference, amount=amount)


def set_status(order: OrderParams, status: Order.Status) -> None:
    Order.objects.filter(pk=order.order_id).update(status=status)


def _unshipped(order: OrderParams) -> QuerySet[OrderLine]:
    # Always in one order, so that two orders for the same products cannot deadlock.
    lines = OrderLine.objects.filter(order_id=order.order_id, tracking_number="")
    return lines.order_by("product_id")
