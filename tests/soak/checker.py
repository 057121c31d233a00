"""The guarantees, checked against the stored rows and the outside log.

Each check gives a line for every violation that it finds.
"""

import json
from collections import Counter, defaultdict
from datetime import timedelta
from itertools import accumulate, pairwise
from operator import attrgetter
from statistics import median

from django.db.models import F, Sum

from django_workflows.engine.keys import parse_key
from django_workflows.models import Wake, WorkflowEvent, WorkflowInstance, WorkflowStep
from django_workflows.status import UNFINISHED
from tests.testapp.models import Account, Entry

from . import hanging, mix
from .evidence import ANSWERS, DISCONNECTED, RUNS, SEEN, Run, step_name

MEMORY_GROWTH = 1.25
# The budget, and a few that are closed but that the server still lists for a moment.
MOST_CONNECTIONS = 20 + 5


class Facts:
    def __init__(self, site, fleet, seconds):
        self.seconds = seconds
        self.site = site
        self.fleet = fleet
        self.runs = defaultdict(list)
        self.by_nonce = {}
        # By attempt before time: one that timed out may be slower to begin than its retry.
        for run in sorted(map(Run._make, RUNS.lines()), key=attrgetter("token", "attempt", "at")):
            self.runs[run.step].append(run)
            self.by_nonce[run.nonce] = run
        self.disconnected = set(DISCONNECTED.lines())
        self.silences = defaultdict(list)
        for silence in fleet.silences():
            self.silences[silence.pid].append(silence)
        self.generations = dict(WorkflowInstance.objects.values_list("pk", "run_generation"))
        completed = WorkflowStep.objects.filter(status="completed").order_by()
        self.results = {
            step_name(pk, self.generations[pk], key): json.loads(result)
            for pk, key, result in completed.values_list("instance", "key", "result_json")
        }

    def is_current(self, step):
        """Whether its history is still there, as it is not after a restart."""
        pk, generation, _ = step.split("/", 2)
        return self.generations[int(pk)] == int(generation)

    def was_silent(self, run, until):
        """Whether its runner died or fell silent between this call's start and `until`."""
        slack = self.fleet.timeout
        return any(s.start <= until and run.at <= s.end + slack for s in self.silences[run.pid])


def money_is_conserved(facts):
    total = Account.objects.aggregate(total=Sum("balance"))["total"]
    if total != mix.ACCOUNTS * mix.OPENING_BALANCE:
        yield f"The accounts hold {total}, not {mix.ACCOUNTS * mix.OPENING_BALANCE}."


def writes_land_once_with_their_step(facts):
    landed = Counter(Entry.objects.values_list("label", flat=True))
    for step, runs in facts.runs.items():
        # After a restart, no row says whether it had completed.
        allowed = [step in facts.results] if facts.is_current(step) else [0, 1]
        if runs[0].writes and landed[step] not in allowed:
            yield f"{step} wrote {landed[step]} time(s); completed: {step in facts.results}."
    for label in landed.keys() - facts.runs.keys():
        yield f"{label} was stored, though it was rolled back."


def outcomes_are_stored_before_use_and_never_change(facts):
    first_seen = {}
    for nonce in dict.fromkeys(SEEN.lines()):
        step = facts.by_nonce[nonce].step
        if first_seen.setdefault(step, nonce) != nonce:
            yield f"{step} gave {first_seen[step]}, and later {nonce}."
        elif facts.is_current(step) and facts.results.get(step) != nonce:
            yield f"{step} gave {nonce}, but {facts.results.get(step)} is stored."


def completed_steps_never_run_again(facts):
    """The stored result comes from the last call of the last owner that made one."""
    for step, runs in facts.runs.items():
        last = runs[-1]
        if facts.results.get(step) not in (None, last.nonce):
            yield f"{step} holds {facts.results[step]}, but ran after that: {last}."


def live_runners_keep_their_steps(facts):
    """An outside call is repeated only if its runner died or fell silent, or its query was cut."""
    for step, runs in facts.runs.items():
        for first, again in pairwise(runs):
            if first.attempt != again.attempt or first.writes or first.nonce in facts.disconnected:
                continue
            if not facts.was_silent(first, until=again.at):
                yield f"{step} was repeated though its runner was well: {first}, {again}."


def faults_use_no_attempts(facts):
    steps = WorkflowStep.objects.filter(status="completed", key__startswith="do:").order_by()
    # A fault can make a step with a timeout late, and that does use an attempt.
    steps = steps.filter(timeout_ms=None)
    for pk, key, attempts, params in steps.values_list(
        "instance", "key", "attempts", "instance__params_json"
    ):
        if attempts != (int(params) + 1 if key == "do:call" else 1):
            yield f"{pk}/{key} took {attempts} attempt(s)."


def late_results_are_dropped(facts):
    """A runner that was frozen throughout may see the result before it sees the time."""
    for step, nonce in facts.results.items():
        if step.endswith(f"/do:{hanging.HANG}"):
            run = facts.by_nonce[nonce]
            if run.attempt == 1 and not facts.was_silent(run, until=run.at + hanging.HANG_SECONDS):
                yield f"{step} holds the result of a call that outlived its timeout: {run}."


def events_are_kept_and_consumed_once(facts):
    fields = ("instance", "instance__instance_id", "key", "consumed_by")
    events = list(WorkflowEvent.objects.values_list(*fields))
    stored = Counter((id, key) for _, id, key, _ in events)
    for id, key, _ in ANSWERS.lines():
        if stored[id, key] != 1 and "restart" not in facts.site.steered.get(id, ()):
            yield f"The event {key} for {id} is stored {stored[id, key]} time(s)."
    consumed = Counter((pk, step, key) for pk, _, key, step in events if step)
    waits = WorkflowStep.objects.filter(status="completed", event_type__isnull=False)
    received = Counter(
        (pk, step, json.loads(result)["payload"])
        for pk, step, result in waits.values_list("instance", "key", "result_json")
    )
    for wait in (consumed - received) + (received - consumed):
        yield f"{wait} was consumed {consumed[wait]} time(s), and received {received[wait]}."


def deadlines_are_kept(facts):
    """No timer fires early, and no wait times out on an event that came in time."""
    steps = WorkflowStep.objects.order_by()
    ended_early = steps.filter(sequence__isnull=False, updated_at__lt=F("wake_at"))
    for step in ended_early.exclude(status="abandoned", cancelled=True):
        is_timer = parse_key(step.key).kind == "sleep" or step.status == "errored"
        # A runner follows the database's clock to within a round trip.
        if is_timer and (step.wake_at - step.updated_at).total_seconds() > 0.05:
            yield f"{step.instance_id}/{step.key} fired before {step.wake_at}."
    sent = {(id, key): at for id, key, at in reversed(ANSWERS.lines())}
    timed_out = steps.filter(status="errored", event_type__isnull=False)
    for id, key, deadline in timed_out.values_list("instance__instance_id", "event_key", "wake_at"):
        if sent.get((id, key), float("inf")) < deadline.timestamp():
            yield f"{id} timed out, though {key} was sent in time."


def limits_hold(facts):
    """A call whose result was stored held its slot throughout."""
    changes = defaultdict(list)
    for workflow, keys in [
        (mix.limited, ["do:use a slot"]),
        (mix.seated, ["do:sit down", "do:get up"]),
    ]:
        for instance in WorkflowInstance.objects.filter(workflow_name=workflow.name):
            steps = [step_name(instance.pk, instance.run_generation, key) for key in keys]
            runs = [facts.by_nonce[facts.results[step]] for step in steps if step in facts.results]
            # One that errored or was steered in between may have given up its seat.
            if runs and len(runs) == len(keys) and instance.instance_id not in facts.site.steered:
                stay = [(runs[0].at, 1), (runs[-1].at + mix.SLOT_SECONDS, -1)]
                changes[workflow.name, instance.params] += stay
    for key, moves in changes.items():
        if (most := max(accumulate(move for _, move in sorted(moves)))) > mix.SLOTS:
            yield f"{most} instances of {key} ran at once."
    rated = WorkflowInstance.objects.filter(workflow_name=mix.rated.name).exclude(started_at=None)
    starts = sorted(rated.values_list("started_at", flat=True))
    for first, last in zip(starts, starts[mix.RATE.n :], strict=False):
        if last - first < mix.RATE.per:
            yield f"{mix.RATE.n + 1} instances began between {first} and {last}."


def each_slot_of_a_schedule_fires_once(facts):
    ticks = WorkflowInstance.objects.filter(workflow_name=mix.tick.name).order_by("scheduled_for")
    if len(ticks) < facts.seconds // 60 - 1:
        yield f"Only {len(ticks)} slot(s) fired in {facts.seconds:.0f} s."
    for tick, following in pairwise(ticks):
        if following.scheduled_for - tick.scheduled_for != timedelta(minutes=1):
            yield f"{tick} was followed by {following}."
        if tick.status != "complete":
            yield f"{tick} is {tick.status}."


def nothing_is_stuck(facts):
    for instance in WorkflowInstance.objects.filter(status__in=UNFINISHED):
        if instance.instance_id in facts.site.started or instance.parent_id:
            yield f"{instance} is still {instance.status}."
    for instance in WorkflowInstance.objects.filter(runner_id__gt=0):
        yield f"{instance} is still held by runner {instance.runner_id}."
    for wake in Wake.objects.all():
        yield f"Nobody took in the {wake}."


def instances_end_as_they_should(facts):
    kinds = {workflow.name: kind for workflow, kind in mix.MIX.items()}
    missing = set(facts.site.started)
    for instance in WorkflowInstance.objects.filter(workflow_name__in=kinds).iterator():
        missing.discard(instance.instance_id)
        is_declined = instance.workflow_name == mix.transfer.name and instance.params[3]
        if instance.status == "complete":
            is_right = instance.output == kinds[instance.workflow_name].output(instance.params)
            is_right &= not is_declined
        elif instance.status == "errored":
            is_right = is_declined and instance.error_name == "NonRetryableError"
        elif instance.status == "terminated":
            actions = facts.site.steered.get((instance.parent or instance).instance_id, set())
            is_right = actions & {"cancel", "terminate", "restart" if instance.parent else ""}
        else:
            continue
        if not is_right:
            yield f"{instance} is {instance.status}: {instance.output!r}, {instance.error}."
    for id in missing:
        yield f"The instance {id} is gone."


def memory(samples):
    """The median megabytes of the run's second quarter, when it has warmed up, and of its last."""
    megabytes = [each for each, _ in samples]
    quarter = max(len(megabytes) // 4, 1)
    return median(megabytes[quarter : 2 * quarter] or megabytes), median(megabytes[-quarter:])


def runners_stay_flat(facts):
    early, late = memory(facts.fleet.samples)
    if late > early * MEMORY_GROWTH:
        yield f"A runner grew from {early:.0f} MB to {late:.0f} MB."
    if (most := max(count for _, count in facts.fleet.samples)) > MOST_CONNECTIONS:
        yield f"A runner held {most} connections."


def runners_meet_no_surprises(facts):
    for runner in facts.fleet.unclean_exits:
        yield f"Runner pid {runner.pid} exited with {runner.returncode}."
    for runner in facts.fleet.everyone:
        for line in runner.log.splitlines():
            if " ERROR " in line and "Declined" not in line and "Runners died" not in line:
                yield f"Runner pid {runner.pid} logged: {line}"


CHECKS = (
    money_is_conserved,
    writes_land_once_with_their_step,
    outcomes_are_stored_before_use_and_never_change,
    completed_steps_never_run_again,
    live_runners_keep_their_steps,
    faults_use_no_attempts,
    late_results_are_dropped,
    events_are_kept_and_consumed_once,
    deadlines_are_kept,
    limits_hold,
    each_slot_of_a_schedule_fires_once,
    nothing_is_stuck,
    instances_end_as_they_should,
    runners_stay_flat,
    runners_meet_no_surprises,
)
