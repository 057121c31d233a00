"""The switch for OpenTelemetry, which is not even imported unless the project uses it."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .otel import Telemetry


def telemetry() -> Telemetry | None:
    # Whoever sets up a provider has imported this.
    if "opentelemetry.trace" not in sys.modules:
        return None
    instruments = _instruments()
    return instruments if instruments.has_provider() else None


@cache
def _instruments() -> Telemetry:
    instruments: Telemetry = import_module(".otel", __package__).Telemetry()
    return instruments
