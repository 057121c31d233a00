"""A workflow on a nightly schedule."""

from datetime import date, timedelta
from decimal import Decimal

from django.db.models import Sum
from django.utils import timezone

from django_workflows import Steps, Trigger, schedule, workflow

from .models import Payment


@workflow("count-takings")
def count_takings(event: Trigger[None], step: Steps) -> Decimal:
    """The slot, not the clock, picks the day, so a late run still counts the right one."""
    day = timezone.localdate(event.scheduled_for or event.created_at) - timedelta(days=1)
    return step.do("add up", add_up, day)


def add_up(day: date) -> Decimal:
    payments = Payment.objects.filter(made_at__date=day)
    return Decimal(payments.aggregate(total=Sum("amount", default=0))["total"])


schedule("nightly-takings", "30 2 * * *", count_takings, catch_up=True)
