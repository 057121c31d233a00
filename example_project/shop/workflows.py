from dataclasses import dataclass
from decimal import Decimal

from django.db.models import F

from django_workflows import (
    NonRetryableError,
    Retries,
    Steps,
    Trigger,
    WaitForEventTimeoutError,
    current_tx,
    workflow,
)

from . import provider
from .models import Order, OrderLine, Payment, Product

APPROVAL = "order.approved"
PROVIDER_RETRIES = Retries(8, "1 s", backoff="exponential", max_delay="1 min")


@dataclass
class OrderParams:
    order_id: int
    total: Decimal


class OutOfStock(NonRetryableError):
    pass


class CardDeclined(NonRetryableError):
    pass


@workflow("process-order")
def process_order(event: Trigger[OrderParams], step: Steps) -> str:
    order = event.payload

    def finish(status: Order.Status) -> str:
        step.atomic(f"mark {status.value}", set_status, order, status)
        return status.value

    try:
        step.atomic("reserve stock", reserve_stock, order)
    except OutOfStock:
        return finish(Order.Status.OUT_OF_STOCK)

    # If the provider stays down, the instance errors, and retry_failed_step() carries on from here.
    try:
        receipt = step.do("charge", charge, order, retries=PROVIDER_RETRIES)
    except CardDeclined:
        step.atomic("release stock", release_stock, order)
        return finish(Order.Status.PAYMENT_FAILED)

    try:
        step.wait_for_event(
            "approval",
            type=APPROVAL,
            timeout="2 days",
            on_consume=lambda received: set_status(order, Order.Status.APPROVED),
        )
    except WaitForEventTimeoutError:
        step.do("refund", refund, order, receipt, retries=PROVIDER_RETRIES)
        step.atomic("release stock", release_stock, order)
        return finish(Order.Status.REFUNDED)

    step.sleep("packing", "10 s")
    return finish(Order.Status.SHIPPED)


def reserve_stock(order: OrderParams) -> None:
    for line in _lines(order):
        enough = Product.objects.filter(pk=line.product_id, stock__gte=line.quantity)
        if not enough.update(stock=F("stock") - line.quantity):
            # The step is one transaction, so this puts the earlier lines back too.
            raise OutOfStock(f"Not enough stock for {line}.")


def release_stock(order: OrderParams) -> None:
    for line in _lines(order):
        Product.objects.filter(pk=line.product_id).update(stock=F("stock") + line.quantity)


def charge(order: OrderParams) -> str:
    """After a crash this may run again: the key keeps the provider from charging twice, and
    `tx.mutate` writes only in the transaction that records the step."""
    tx = current_tx()
    try:
        receipt = provider.charge(order.total, idempotency_key=tx.idempotency_key)
    except provider.Declined as error:
        raise CardDeclined(str(error)) from error
    tx.mutate(record_payment, order, receipt, order.total)
    tx.mutate(set_status, order, Order.Status.AWAITING_APPROVAL)
    return receipt


def refund(order: OrderParams, receipt: str) -> str:
    tx = current_tx()
    reference = provider.refund(receipt, idempotency_key=tx.idempotency_key)
    tx.mutate(record_payment, order, reference, -order.total)
    return reference


def record_payment(order: OrderParams, reference: str, amount: Decimal) -> None:
    Payment.objects.create(order_id=order.order_id, reference=reference, amount=amount)


def set_status(order: OrderParams, status: Order.Status) -> None:
    Order.objects.filter(pk=order.order_id).update(status=status)


def _lines(order: OrderParams) -> list[OrderLine]:
    # Always in one order, so that two orders for the same products cannot deadlock.
    return list(OrderLine.objects.filter(order_id=order.order_id).order_by("product_id"))
