"""The suite's settings, with the changes that a test asks of one process."""

import json
import os

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES

_settings, _options = json.loads(os.environ["TEST_OVERRIDES"])
DATABASES["default"].setdefault("OPTIONS", {}).update(_options)
globals().update(_settings)
