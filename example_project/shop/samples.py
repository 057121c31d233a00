"""Products and orders that show each path through the workflows, and customers who keep coming."""

import random
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from django_workflows import InstanceNotFound, InstanceTerminal
from django_workflows.models import WorkflowInstance

from . import orders
from .models import Order, Product
from .onboarding import VERIFICATION, onboarding
from .workflows import CatalogueRow, import_catalogue, process_order, take_stock

_UNDECIDED = 4


def place_sample_orders() -> None:
    mug, beans, filters = _everyday_products()
    machine = _stock("Espresso machine", "1450.00", 5)
    grinder = _stock("Grinder", "89.00", 0)

    orders.approve(orders.place("ships@example.com", {mug: 2, beans: 1, filters: 1}))
    orders.place("approve-me@example.com", {beans: 3})
    orders.place("approve-me-too@example.com", {mug: 6})
    orders.reject(orders.place("rejected@example.com", {mug: 40}))
    orders.place("declined@example.com", {machine: 1})
    orders.place("out-of-stock@example.com", {mug: 1, grinder: 1})
    process_order.get(orders.place("paused@example.com", {beans: 1}).workflow_id).pause()
    orders.cancel(orders.place("cancelled@example.com", {filters: 2}))

    import_catalogue.start([CatalogueRow(f"Tea no. {n}", Decimal(4), 20) for n in range(1, 61)])

    onboarding.start({"email": "verify-me@example.com"}, id="verify-me")
    verified = onboarding.start({"email": "verified@example.com"}, id="verified")
    verified.send_event(VERIFICATION, event_id="sample")


def keep_busy() -> Iterator[None]:
    """Each round places an order and decides on an earlier one. A stocktake is always under way."""
    undecided: list[Order] = []
    stocktake = take_stock.start()
    while True:
        products = random.sample(_everyday_products(), random.randint(1, 3))
        quantities = {product: random.randint(1, 4) for product in products}
        undecided.append(orders.place("passer-by@example.com", quantities))
        if len(undecided) > _UNDECIDED:
            (decide,) = random.choices([orders.approve, orders.reject, orders.cancel], [12, 1, 1])
            # Someone may have got to it first, in the admin.
            with suppress(InstanceNotFound, InstanceTerminal):
                decide(undecided.pop(0))
        if not WorkflowInstance.objects.filter(pk=stocktake.pk, completed_at=None).exists():
            stocktake = take_stock.start()
        yield


def _everyday_products() -> list[Product]:
    prices = {"Mug": "12.50", "Coffee beans": "18.00", "Paper filters": "4.20"}
    return [_stock(name, price, 100) for name, price in prices.items()]


def _stock(name: str, price: str, stock: int) -> Product:
    defaults = {"price": Decimal(price), "stock": stock}
    return Product.objects.update_or_create(name=name, defaults=defaults)[0]
