"""A peer's worker process: `python -m benchmarks.systems NAME SETTINGS_AS_JSON`."""

import json
import sys

import django

from . import load

django.setup()
load(sys.argv[1], json.loads(sys.argv[2])).serve()
