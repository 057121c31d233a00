"""What the site does with an order. The workflow does the rest."""

from collections.abc import Mapping

from django.db import transaction

from .models import Order, Product
from .workflows import APPROVAL, REJECTION, OrderParams, process_order


@transaction.atomic
def place(email: str, quantities: Mapping[Product, int]) -> Order:
    """The order and its workflow commit together, or neither does."""
    order = Order.objects.create(email=email)
    for product, quantity in quantities.items():
        order.lines.create(product=product, quantity=quantity)
    start_processing(order)
    return order


def start_processing(order: Order) -> None:
    process_order.start(OrderParams(order.pk, order.total), id=order.workflow_id)


def approve(order: Order) -> None:
    """An early approval is kept until the workflow waits for it; a repeat does nothing."""
    process_order.send_event(order.workflow_id, APPROVAL, event_id="approval")


def reject(order: Order, reason: str = "Staff rejected the order.") -> None:
    """Of an approval and a rejection, the one that was sent first counts."""
    process_order.send_event(order.workflow_id, REJECTION, reason, event_id="rejection")


def cancel(order: Order) -> None:
    process_order.get(order.workflow_id).cancel()
