from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest

from django_workflows import WorkflowError

from . import orders
from .models import Order, OrderLine, Payment, Product


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):
    list_display = ["name", "price", "stock"]


class OrderLineInline(admin.TabularInline):
    model = OrderLine
    min_num = 1
    extra = 0
    can_delete = False
    readonly_fields = ["tracking_number"]


class PaymentInline(admin.TabularInline):
    model = Payment
    readonly_fields = ["made_at"]

    def has_add_permission(self, request: HttpRequest, obj: Order | None = None) -> bool:
        return False


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    """Staff place orders and decide on them. After that, only the workflow changes them."""

    actions = ["approve", "reject", "cancel"]
    fields = ["email", "status"]
    inlines = [OrderLineInline, PaymentInline]
    list_display = ["__str__", "email", "total", "status", "placed_at"]
    list_filter = ["status"]
    readonly_fields = ["status"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Order]:
        return super().get_queryset(request).prefetch_related("lines__product")

    def has_change_permission(self, request: HttpRequest, obj: Order | None = None) -> bool:
        return obj is None and super().has_change_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Order | None = None) -> bool:
        return False

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        orders.start_processing(form.instance)

    @admin.action(description="Approve selected orders", permissions=["change"])
    def approve(self, request: HttpRequest, queryset: QuerySet[Order]) -> None:
        self._for_each(request, queryset, orders.approve, "approval sent")

    @admin.action(description="Reject selected orders", permissions=["change"])
    def reject(self, request: HttpRequest, queryset: QuerySet[Order]) -> None:
        self._for_each(request, queryset, orders.reject, "rejection sent")

    @admin.action(description="Cancel selected orders", permissions=["change"])
    def cancel(self, request: HttpRequest, queryset: QuerySet[Order]) -> None:
        self._for_each(request, queryset, orders.cancel, "being cancelled")

    def _for_each(
        self,
        request: HttpRequest,
        queryset: QuerySet[Order],
        action: Callable[[Order], None],
        outcome: str,
    ) -> None:
        for order in queryset:
            try:
                action(order)
            except WorkflowError as error:
                self.message_user(request, f"{order}: {error}", messages.WARNING)
            else:
                self.message_user(request, f"{order}: {outcome}.", messages.SUCCESS)
