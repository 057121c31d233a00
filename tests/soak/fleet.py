"""Three runners, and the faults that strike them and their database."""

import json
import re
import signal
import time
from collections import Counter
from datetime import datetime
from math import inf
from threading import Timer

import psutil
from django.db import connection

from tests.support.processes import PythonProcess

from .evidence import Silence
from .traffic import patiently

_REJOINED = re.compile(r"^(\S+ \S+) WARNING This runner was taken for dead", re.MULTILINE)


class Fleet:
    """The first runner is never ended, so that its memory shows any leak."""

    def __init__(self, cluster, directory, random, timeout, modules):
        self.cluster = cluster
        self.random = random
        self.timeout = timeout
        self.struck = Counter()
        self.samples = []
        self.unclean_exits = []
        self.everyone = []
        self._directory = directory
        self._env = {
            "TEST_WORKFLOWS_SETTINGS": json.dumps({"RUNNER_TIMEOUT": f"{timeout} s"}),
            "TEST_WORKFLOW_MODULES": " ".join(modules),
        }
        self._silences = []
        self._killed = set()
        self._thaws = {}
        self.runners = []

    def __enter__(self):
        self.runners = [self._start() for _ in range(3)]
        return self

    def __exit__(self, *exception):
        for thaw in self._thaws.values():
            thaw.cancel()
        for runner in self.everyone:
            if runner.poll() is None:
                runner.reap()

    def _start(self):
        runner = PythonProcess(
            ["-m", "django", "run_workflows", "--verbosity=0", "--shutdown-grace=10 min"],
            env=self._env,
            log_path=self._directory / f"runner-{len(self.everyone)}.log",
        )
        self.everyone.append(runner)
        return runner

    def wait_until_joined(self):
        for runner in self.runners:
            self._pick([runner])

    def strike(self, fault):
        getattr(self, fault)()
        self.struck[fault] += 1

    def kill(self):
        runner = self._replace()
        self._silences.append(Silence(runner.pid, time.time(), inf))
        self._killed.add(runner)
        runner.kill()

    def terminate(self):
        self._replace().terminate()

    def freeze(self, timeouts=2):
        """By default, for long enough to be taken for dead."""
        runner = self._pick(self.runners)
        seconds = self.timeout * timeouts
        self._silences.append(Silence(runner.pid, time.time(), time.time() + seconds))
        runner.send_signal(signal.SIGSTOP)
        self._thaws[runner] = Timer(seconds, runner.send_signal, [signal.SIGCONT])
        self._thaws[runner].start()

    def stutter(self):
        self.freeze(self.random.uniform(0.05, 0.5))

    def disconnect(self):
        _query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )

    def crash(self):
        self.cluster.crash()
        self.cluster.start()

    def _replace(self):
        runner = self._pick(self.runners[1:])
        self.runners[self.runners.index(runner)] = self._start()
        return runner

    def _pick(self, runners):
        """A runner that is at work, so that no fault is wasted."""
        runners = self.random.sample(runners, len(runners))
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            joined = {pid for (pid,) in _query("SELECT pid FROM django_workflows_runner")}
            for runner in runners:
                is_frozen = runner in self._thaws and self._thaws[runner].is_alive()
                if runner.pid in joined and not is_frozen:
                    return runner
            time.sleep(0.05)
        raise TimeoutError("No runner has come back to work.")

    def sample(self):
        """Note the first runner's megabytes, and the connections of the runner that has most."""
        [(most,)] = _query(
            "SELECT COALESCE(max(count), 0) FROM (SELECT count(*) FROM pg_stat_activity "
            "WHERE application_name LIKE 'workflows-%' GROUP BY application_name) AS counts"
        )
        self.samples.append((psutil.Process(self.runners[0].pid).memory_info().rss / 1e6, most))

    def stop(self):
        for thaw in self._thaws.values():
            thaw.join()
        # Until then, a runner may not be handling signals.
        self.wait_until_joined()
        for runner in self.runners:
            runner.terminate()
        self.unclean_exits = [
            each for each in self.everyone if each.wait() and each not in self._killed
        ]

    def note_silence(self, silence):
        self._silences.append(silence)

    def silences(self):
        """Those that faults caused, and those that an overloaded machine did."""
        rejoins = [
            (runner.pid, datetime.fromisoformat(at).timestamp())
            for runner in self.everyone
            for at in _REJOINED.findall(runner.log)
        ]
        return self._silences + [Silence(pid, at - self.timeout, at) for pid, at in rejoins]


def _query(sql):
    def run():
        with connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall()

    return patiently(run)
