"""A pretend provider of payments and shipping. Like a real one, it is sometimes down, and it
gives the same answer to a request that repeats an idempotency key."""

import hashlib
import random
from decimal import Decimal

CARD_LIMIT = Decimal(1000)
OUTAGE_RATE = 0.4


class Unavailable(Exception):
    pass


class Declined(Exception):
    pass


def charge(amount: Decimal, *, idempotency_key: str) -> str:
    _connect()
    if amount > CARD_LIMIT:
        raise Declined(f"{amount} is over the card's limit of {CARD_LIMIT}.")
    return _reference("charge", idempotency_key)


def refund(charge_reference: str, amount: Decimal, *, idempotency_key: str) -> str:
    _connect()
    return _reference("refund", f"{charge_reference}:{amount}:{idempotency_key}")


def ship(*, idempotency_key: str) -> str:
    _connect()
    return _reference("parcel", idempotency_key)


def _connect() -> None:
    if random.random() < OUTAGE_RATE:
        raise Unavailable("The provider did not answer.")


def _reference(kind: str, key: str) -> str:
    return f"{kind}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
