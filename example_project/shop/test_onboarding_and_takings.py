from datetime import timedelta

from django.contrib.auth.models import User
from django.test import TestCase
from django.utils import timezone

from django_workflows.models import WorkflowSchedule
from django_workflows.testing import Harness

from .models import Order, Payment
from .onboarding import VERIFICATION, Progress, onboarding


class OnboardingTests(TestCase):
    def setUp(self) -> None:
        self.harness = self.enterContext(Harness(replay=True))
        self.instance = onboarding.start({"email": "customer@example.com"})
        self.harness.run_until_idle()

    def test_a_verified_customer_is_activated_and_welcomed(self) -> None:
        self.assertFalse(User.objects.get().is_active)
        self.instance.send_event(VERIFICATION)
        self.assertEqual(self.instance.result(), Progress("welcomed", User.objects.get().pk))
        self.assertTrue(User.objects.get().is_active)

    def test_an_account_that_is_never_verified_is_deleted(self) -> None:
        self.harness.advance("25 h")
        self.assertFalse(User.objects.exists())


class TakingsTests(TestCase):
    def test_each_night_counts_the_day_before(self) -> None:
        order = Order.objects.create(email="customer@example.com")
        Payment.objects.create(order=order, reference="charge-1", amount=25)
        Payment.objects.update(made_at=timezone.now() + timedelta(days=1))

        with Harness() as harness:
            harness.enable_schedules("nightly-takings")
            harness.advance("4 days")

        nights = WorkflowSchedule.objects.get().instances
        self.assertCountEqual([night.output for night in nights], [25, 0, 0, 0])
