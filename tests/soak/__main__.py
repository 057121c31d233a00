"""Run a mix of workflows under random faults, then check every guarantee.

The seed fixes the instances and the order of the faults, but not how processes are scheduled.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import django

from tests.support.journal import DIRECTORY_VARIABLE
from tests.support.postgres import PostgresCluster, PostgresNotInstalled

FAULTS = ("kill", "terminate", "freeze", "stutter", "disconnect", "crash")


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m tests.soak",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--instances", type=positive, default=100_000, help="how many to start, children apart")
    add("--faults", type=positive, default=200, help="how many strike")
    add("--kinds", nargs="+", choices=FAULTS, default=FAULTS, help="the faults to draw from")
    add("--seed", type=int, default=1, help="for the instances and the faults")
    add("--timeout", type=positive, default=3, help="RUNNER_TIMEOUT, in seconds")
    add("--patience", type=positive, default=30, help="seconds without progress that mean stuck")
    add("--staged", action="store_true", help="two staged races, in place of load and faults")
    add("--without", choices=["fence", "wake-counter"], help="a safeguard to remove")
    add("--logs", type=Path, help="where to keep the logs of a failure, if not in the temp folder")
    return parser.parse_args()


def main():
    options = parse_arguments()
    # The server is crashed but the machine is not, so fsync would add nothing but time.
    with PostgresCluster({"fsync": "off", "max_connections": 300}) as cluster:
        directory = Path(tempfile.mkdtemp(prefix="django-workflows-soak-", dir=options.logs))
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        os.environ["DATABASE_URL"] = cluster.url
        os.environ["SOAK_WITHOUT"] = options.without or ""
        os.environ[DIRECTORY_VARIABLE] = str(directory)
        django.setup()
        from .run import soak

        if not soak(options, cluster, directory):
            return f"The runners' logs and the log of calls are in {directory}."
    shutil.rmtree(directory)
    return 0


if __name__ == "__main__":
    for signum in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(signum, signal.default_int_handler)
    try:
        sys.exit(main())
    except PostgresNotInstalled as error:
        sys.exit(f"The soak needs PostgreSQL, but {error}.")
    except KeyboardInterrupt:
        sys.exit("\nInterrupted.")
