"""`python -m tests [pytest arguments]` runs the suite on SQLite and PostgreSQL at once."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager

import pytest

from .support.postgres import PostgresCluster, PostgresNotInstalled
from .support.skips import skips_are_fatal


class Run:
    """One pytest process. Its output waits in a file, so that two runs never interleave."""

    def __init__(self, database, process, output):
        self.database = database
        self.process = process
        self.output = output
        self.closing_line = ""

    def show(self):
        """Print what there is so far, then follow to the end."""
        print(f"\n##### {self.database}", flush=True)
        shown = ""
        while True:
            finished = self.process.poll() is not None
            text = self.output.read()
            print(text, end="", flush=True)
            shown += text
            if finished:
                break
            time.sleep(0.2)
        self.closing_line = shown.strip().rpartition("\n")[2].strip("= ")


@contextmanager
def running(database, url):
    options = ["-q", "-o", f"cache_dir=.pytest_cache/{database}", *sys.argv[1:]]
    with (
        tempfile.NamedTemporaryFile() as file,
        open(file.name, errors="replace") as output,
        subprocess.Popen(
            [sys.executable, "-u", "-m", "pytest", *options],
            env={**os.environ, "DATABASE_URL": url},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            # Ctrl-C must reach pytest once only, or it would cut its teardown short.
            start_new_session=True,
        ) as process,
    ):
        try:
            yield Run(database, process, output)
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()  # After Ctrl-C, Popen's own exit waits only a moment.


def postgres_url(stack):
    if url := os.environ.get("DATABASE_URL"):
        if not url.startswith(("postgres://", "postgresql://")):
            sys.exit("DATABASE_URL must be a postgres:// URL, or unset. SQLite is always tested.")
        return url
    return stack.enter_context(PostgresCluster({"fsync": "off"})).url


def main():
    urls = {"SQLite": ""}
    skipped = None
    with ExitStack() as stack:
        try:
            urls["PostgreSQL"] = postgres_url(stack)
        except PostgresNotInstalled as error:
            skipped = f"PostgreSQL: SKIPPED every test: {error} and DATABASE_URL is not set."
            if skips_are_fatal():
                sys.exit(skipped)
        runs = [stack.enter_context(running(database, url)) for database, url in urls.items()]
        for run in runs:
            run.show()

    print()
    for run in runs:
        print(f"{run.database}: {run.closing_line}")
    if skipped:
        print(skipped)
    # The arguments may select tests that only one of the databases has.
    codes = {run.process.returncode for run in runs} - {pytest.ExitCode.NO_TESTS_COLLECTED}
    return 0 if codes == {pytest.ExitCode.OK} else 1


if __name__ == "__main__":
    for signum in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("\nInterrupted.")
