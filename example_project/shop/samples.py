"""Products and orders that show each path through the workflow."""

from decimal import Decimal

from . import orders
from .models import Product
from .workflows import CatalogueRow, import_catalogue


def place_sample_orders() -> None:
    mug = _stock("Mug", "12.50", 100)
    beans = _stock("Coffee beans", "18.00", 100)
    machine = _stock("Espresso machine", "1450.00", 5)
    grinder = _stock("Grinder", "89.00", 0)

    orders.approve(orders.place("ships@example.com", {mug: 2, beans: 1}))
    orders.place("approve-me@example.com", {beans: 3})
    orders.place("approve-me-too@example.com", {mug: 6})
    orders.reject(orders.place("rejected@example.com", {mug: 40}))
    orders.place("declined@example.com", {machine: 1})
    orders.place("out-of-stock@example.com", {mug: 1, grinder: 1})

    import_catalogue.start([CatalogueRow(f"Tea no. {n}", Decimal(4), 20) for n in range(1, 61)])


def _stock(name: str, price: str, stock: int) -> Product:
    defaults = {"price": Decimal(price), "stock": stock}
    return Product.objects.update_or_create(name=name, defaults=defaults)[0]
