"""The `workflow_harness` fixture. Installing the package registers it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .harness import Harness


@pytest.fixture
def workflow_harness(db: None) -> Iterator[Harness]:
    from .harness import Harness

    with Harness() as harness:
        yield harness
