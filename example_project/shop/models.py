from decimal import Decimal

from django.core.validators import MinValueValidator
from django.db import models


class Product(models.Model):
    name = models.CharField(max_length=100, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, validators=[MinValueValidator(0)])
    stock = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    class Status(models.TextChoices):
        PLACED = "placed"
        AWAITING_APPROVAL = "awaiting_approval"
        APPROVED = "approved"
        SHIPPED = "shipped"
        OUT_OF_STOCK = "out_of_stock"
        PAYMENT_FAILED = "payment_failed"
        REFUNDED = "refunded"
        PARTLY_SHIPPED = "partly_shipped"
        CANCELLED = "cancelled"

    email = models.EmailField()
    status = models.CharField(max_length=20, choices=Status, default=Status.PLACED)
    placed_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"Order {self.pk}"

    @property
    def workflow_id(self) -> str:
        return f"order-{self.pk}"

    @property
    def total(self) -> Decimal:
        return sum((line.total for line in self.lines.all()), Decimal(0))


class OrderLine(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    product = models.ForeignKey(Product, models.PROTECT, related_name="+")
    quantity = models.PositiveSmallIntegerField(default=1, validators=[MinValueValidator(1)])
    tracking_number = models.CharField(max_length=50, blank=True, editable=False)

    def __str__(self) -> str:
        return f"{self.quantity} x {self.product}"

    @property
    def total(self) -> Decimal:
        return self.product.price * self.quantity


class Payment(models.Model):
    """Money taken for an order or, with a negative amount, given back."""

    order = models.ForeignKey(Order, models.PROTECT, related_name="payments")
    reference = models.CharField(max_length=50)
    amount = models.DecimalField(max_digits=10, decimal_places=2)
    made_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.reference
