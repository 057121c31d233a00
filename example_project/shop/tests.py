"""Run with `manage.py test shop`. The harness drives the real engine, so no runner is needed."""

from decimal import Decimal
from unittest import mock

from django.contrib.auth.models import User
from django.test import TestCase
from django.urls import reverse

from django_workflows.testing import Harness

from . import orders, provider
from .models import Order, Product
from .workflows import process_order


class ShopTestCase(TestCase):
    def setUp(self):
        self.harness = self.enterContext(Harness(replay=True))
        self.enterContext(mock.patch.object(provider, "OUTAGE_RATE", 0))
        self.mug = Product.objects.create(name="Mug", price=Decimal("12.50"), stock=100)

    def place(self, quantities):
        order = orders.place("customer@example.com", quantities)
        self.harness.run_until_idle()
        return order

    def assert_order(self, order, status, *, mugs_left, payments):
        order.refresh_from_db()
        self.mug.refresh_from_db()
        self.assertEqual(order.status, status)
        self.assertEqual(self.mug.stock, mugs_left)
        self.assertEqual([payment.amount for payment in order.payments.order_by("pk")], payments)


class ProcessOrderTests(ShopTestCase):
    def test_an_approved_order_ships(self):
        order = self.place({self.mug: 2})
        self.assert_order(order, Order.Status.AWAITING_APPROVAL, mugs_left=98, payments=[25])

        orders.approve(order)
        self.harness.run_until_idle()
        self.assert_order(order, Order.Status.APPROVED, mugs_left=98, payments=[25])

        self.harness.advance("10 s")
        self.assert_order(order, Order.Status.SHIPPED, mugs_left=98, payments=[25])
        self.assertEqual(process_order.get(order.workflow_id).output, "shipped")

    def test_an_order_that_nobody_approves_is_refunded(self):
        order = self.place({self.mug: 2})
        self.harness.advance("3 days")
        self.assert_order(order, Order.Status.REFUNDED, mugs_left=100, payments=[25, -25])

    def test_a_charge_is_retried_under_one_idempotency_key(self):
        answers = [provider.Unavailable(), provider.Unavailable(), "charge-1"]
        with mock.patch.object(provider, "charge", side_effect=answers) as charge:
            order = self.place({self.mug: 2})
            self.harness.advance("1 min")

        keys = [call.kwargs["idempotency_key"] for call in charge.call_args_list]
        self.assertEqual(keys, [keys[0]] * 3)
        self.assert_order(order, Order.Status.AWAITING_APPROVAL, mugs_left=98, payments=[25])

    def test_a_declined_card_puts_the_stock_back(self):
        order = self.place({self.mug: 90})
        self.assert_order(order, Order.Status.PAYMENT_FAILED, mugs_left=100, payments=[])

    def test_one_missing_product_reserves_nothing(self):
        grinder = Product.objects.create(name="Grinder", price=89, stock=0)
        order = self.place({self.mug: 1, grinder: 1})
        self.assert_order(order, Order.Status.OUT_OF_STOCK, mugs_left=100, payments=[])


class OrderAdminTests(ShopTestCase):
    def setUp(self):
        super().setUp()
        self.client.force_login(User.objects.create_superuser("staff"))

    def test_staff_place_and_approve_an_order(self):
        form = {
            "email": "customer@example.com",
            "lines-TOTAL_FORMS": 1,
            "lines-INITIAL_FORMS": 0,
            "lines-0-product": self.mug.pk,
            "lines-0-quantity": 2,
            "payments-TOTAL_FORMS": 0,
            "payments-INITIAL_FORMS": 0,
        }
        self.client.post(reverse("admin:shop_order_add"), form)
        order = Order.objects.get()
        action = {"action": "approve", "_selected_action": order.pk}
        self.client.post(reverse("admin:shop_order_changelist"), action)
        self.harness.advance("1 min")

        self.assert_order(order, Order.Status.SHIPPED, mugs_left=98, payments=[25])
        page = self.client.get(reverse("admin:shop_order_change", args=[order.pk]))
        self.assertContains(page, order.payments.get().reference)
