"""Run with `manage.py test shop`. The harness drives the real engine, so no runner is needed."""

from decimal import Decimal
from unittest import mock

from django.contrib.auth.models import User
from django.test import TestCase
from django.urls import reverse

from django_workflows.testing import Harness

from . import orders, provider
from .models import Order, Product
from .workflows import CatalogueRow, import_catalogue, process_order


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
        output = process_order.get(order.workflow_id).output
        self.assertEqual(output, [order.lines.get().tracking_number])

    def test_the_earlier_of_a_rejection_and_an_approval_counts(self):
        order = self.place({self.mug: 2})
        orders.reject(order, "The address does not exist.")
        orders.approve(order)
        self.harness.advance("1 min")

        self.assert_order(order, Order.Status.REFUNDED, mugs_left=100, payments=[25, -25])
        error = process_order.get(order.workflow_id).error
        self.assertEqual(error, {"name": "Rejected", "message": "The address does not exist."})

    def test_a_cancel_during_packing_stops_the_parcel_and_refunds(self):
        order = self.place({self.mug: 2})
        orders.approve(order)
        self.harness.advance("5 s")
        orders.cancel(order)
        self.harness.advance("1 min")

        self.assert_order(order, Order.Status.REFUNDED, mugs_left=100, payments=[25, -25])
        self.assertEqual(order.lines.get().tracking_number, "")

    def test_a_cancel_before_the_charge_puts_the_stock_back(self):
        with mock.patch.object(provider, "OUTAGE_RATE", 1):
            order = self.place({self.mug: 2})
        orders.cancel(order)
        self.harness.advance("1 min")
        self.assert_order(order, Order.Status.CANCELLED, mugs_left=100, payments=[])

    def test_only_the_parcel_that_did_not_leave_is_refunded(self):
        beans = Product.objects.create(name="Beans", price=18, stock=10)
        order = self.place({self.mug: 2, beans: 1})
        orders.approve(order)
        self.harness.run_until_idle()
        process_order.get(order.workflow_id).children.first().terminate()
        self.harness.advance("1 min")

        (shipped,) = order.lines.exclude(tracking_number="")
        self.assertEqual(sum(payment.amount for payment in order.payments.all()), shipped.total)
        order.refresh_from_db()
        self.assertEqual(order.status, Order.Status.PARTLY_SHIPPED)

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


class ImportCatalogueTests(ShopTestCase):
    def test_every_row_is_imported_and_reported(self):
        rows = [CatalogueRow(f"Tea {number}", Decimal(4), number) for number in range(25)]
        instance = import_catalogue.start([*rows, CatalogueRow("Mug", Decimal(9), 1)])

        self.assertEqual(instance.result(), 26)
        self.assertEqual(instance.state, {"phase": "done", "rows": 26})
        self.assertEqual(Product.objects.count(), 26)
        self.assertEqual(Product.objects.get(name="Mug").price, 9)
        self.assertCountEqual(
            [emission.payload["product"] for emission in instance.emissions.all()],
            Product.objects.values_list("name", flat=True),
        )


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
