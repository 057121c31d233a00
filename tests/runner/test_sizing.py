"""A pool that sizes itself, against a model of a service and on a clock of the test's."""

from types import SimpleNamespace

from django_workflows import workflow
from django_workflows.runner.connections import Budget
from django_workflows.runner.machine import _CGROUP_FILES, _free_in
from django_workflows.runner.pool import Threads
from django_workflows.runner.sizing import START, SizingPool
from django_workflows.status import Bottleneck
from tests.support.journal import Gate, Journal
from tests.support.waiting import eventually

TICK = 0.005


class Model:
    """There is always work. `call(width)` gives a call's seconds, and whether it fails."""

    connection_wait = 0.0

    def __init__(self, *, is_processor_busy=False, most_threads=1024):
        self.is_processor_busy, self.most_threads = is_processor_busy, most_threads
        self.now, self.running, self.calls, self.failures = 1000.0, [], 0, 0
        self.pool = SizingPool(Threads(Budget("default", None)), lambda: self.now)

    def shortage(self, more_threads):
        return Bottleneck.MEMORY if self.pool.size + more_threads > self.most_threads else None

    def run(self, seconds, call):
        """Gives the pool's most usual size in the second half."""
        pool, sizes = self.pool, []
        for _ in range(round(seconds / TICK)):
            self.now += TICK
            for ends_at, started_at, failed in self.running:
                if ends_at <= self.now:
                    self.calls, self.failures = self.calls + 1, self.failures + failed
                    pool.note_attempt(SimpleNamespace(started_at=started_at), failed=failed)
            self.running = [each for each in self.running if each[0] > self.now]
            while len(self.running) < pool.size:
                duration, failed = call(len(self.running) + 1)
                self.running.append((self.now + duration, self.now, failed))
            pool.busy = len(self.running)
            pool.resize(pool.size)
            pool.adjust(self)
            sizes.append(pool.size)
        late = sizes[len(sizes) // 2 :]
        return max(set(late), key=late.count)


def steady(width):
    return 0.25, False


def test_it_grows_to_what_memory_allows():
    model = Model(most_threads=300)
    assert model.run(6, steady) == 256
    assert model.pool.bottleneck == Bottleneck.MEMORY


def test_it_does_not_grow_against_a_service_that_only_queues():
    model = Model()
    assert model.run(20, lambda width: (0.2 * max(model.pool.size / 64, 1), False)) == 64


def test_it_backs_off_from_a_service_that_refuses():
    model = Model()
    assert model.run(10, lambda width: (0.1, False) if width <= 20 else (0.001, True)) == START
    assert 0 < model.failures < 0.02 * model.calls


def test_failures_that_happen_at_any_size_do_not_stop_it():
    model, count = Model(most_threads=128), iter(range(10**6))
    assert model.run(6, lambda width: (0.25, next(count) % 16 == 0)) == 128


def test_it_shrinks_when_threads_only_contend_and_grows_when_the_steps_change():
    model = Model(is_processor_busy=True, most_threads=64)
    assert model.run(6, lambda width: (0.001 * model.pool.size**1.5, False)) <= 4
    model.is_processor_busy = False
    assert model.run(8, steady) == 64


def test_a_crash_takes_it_back_to_the_start():
    model = Model()
    assert model.run(3, steady) > START
    model.pool.back_off()
    assert model.run(4, steady) == START


def test_a_containers_free_memory_leaves_out_its_cache(tmp_path):
    files = {"memory.max": "2000\n", "memory.current": "900\n", "memory.stat": "inactive_file 50\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert _free_in(tmp_path, _CGROUP_FILES[0]) == 1150
    (tmp_path / "memory.max").write_text("max\n")
    assert _free_in(tmp_path, _CGROUP_FILES[0]) == float("inf")


@workflow("sizing.async")
async def queues_for_threads(event, step):
    await step.do("wait", Gate("thread").pass_through)


@workflow("sizing.urgent", priority=100)
def urgent(event, step):
    step.do("note", Journal().record, "urgent")


def test_async_instances_that_wait_for_threads_are_left_for_other_runners(start_runner):
    instances = queues_for_threads.start_batch([{}] * 300)
    start_runner(modules=[__name__])
    Gate("thread").wait_until_reached(START)
    urgent.start().result(timeout=30)
    start_runner(modules=[__name__])
    eventually(lambda: len(set(Gate("thread").arrivals())) == 2)
    assert type(instances[0]).objects.exclude(runner_id=None).count() < 150
