"""Gives the runner the workflows of the benchmark in hand."""

import os
from importlib import import_module

import_module(os.environ.get("BENCH_FEATURE", "benchmarks.systems.ours"))
