"""Random workflows as data, and the workflow that interprets them.

Every duration is different, and branches that could compete begin with a sleep or are one wait.
So no two things that affect each other happen at one instant, and a program has one right outcome.
"""

import asyncio
import random
from functools import partial
from itertools import count

from django_workflows import Cancelled, NonRetryableError, Retries, current_tx
from tests.support.flavours import AwaitablePlainSteps, in_both_flavours
from tests.support.probes import Declined
from tests.testapp.models import Entry

TYPES = ("x", "y", "z")
KEYS = (None, None, "k", "l")


class Generator:
    def __init__(self, seed, longest=100.0):
        self.random = random.Random(seed)
        self.longest = longest
        self.names = (f"n{number}" for number in count())

    def seconds(self, scale=1.0):
        return round(self.random.uniform(0.01, 1) * self.longest * scale, 6)

    def program(self):
        return self.sequence(3, undo=True)

    def script(self):
        """What happens from outside: (seconds since the start, event type or "cancel", key)."""
        pick = self.random
        moments = [0, 0, *(self.seconds(5) for _ in range(4))]
        script = [(at, pick.choice(TYPES), pick.choice(KEYS)) for at in moments]
        if pick.random() < 0.4:
            script.append((self.seconds(3), "cancel", None))
        return sorted(script, key=lambda entry: entry[0])

    def node(self, kind, **fields):
        return {"kind": kind, "name": next(self.names), **fields}

    def sequence(self, depth, undo, first=()):
        parts = [self.part(depth, undo) for _ in range(self.random.randint(1, max(depth, 1) + 1))]
        return self.node("sequence", parts=[*first, *parts])

    def part(self, depth, undo):
        pick = self.random
        leaves = ["work"] * 5 + ["sleep", "wait"]
        nests = ["all", "gather", "race", "race", "any", "nest", "try", "guard", "invoke", "many"]
        kind = pick.choice(leaves + nests if depth else leaves)
        if pick.random() < 0.015:
            return self.node(pick.choice(["bug", "refuse"]))
        if kind in ("work", "sleep", "wait"):
            return self.work(undo) if kind == "work" else getattr(self, kind)()
        if kind in ("race", "any"):
            return self.race(kind, depth, undo)
        if kind in ("all", "gather"):
            branches = [self.branch(depth, undo) for _ in range(pick.randint(1, 3))]
            return self.node(kind, parts=branches, limit=pick.choice([None, 1, 2]))
        if kind in ("invoke", "many"):
            children = [self.branch(1, True) for _ in range(1 if kind == "invoke" else 3)]
            return self.node(kind, parts=children, limit=pick.choice([None, 2]))
        body = self.sequence(depth - 1, undo and kind != "nest")
        return self.node(kind, body=body, cleanup=self.work(False), delay=self.seconds())

    def work(self, undo):
        pick = self.random
        return self.node(
            pick.choice(["do", "do", "atomic"]),
            failures=pick.choices([0, 1, 2], [16, 3, 1])[0],
            delay=self.seconds(),
            undo=undo and pick.random() < 0.6,
        )

    def sleep(self):
        return self.node("sleep", delay=self.seconds())

    def wait(self):
        pick = self.random
        return self.node(
            "wait", type=pick.choice(TYPES), key=pick.choice(KEYS), delay=self.seconds(3)
        )

    def branch(self, depth, undo):
        return self.sequence(depth - 1, undo, first=[self.sleep()])

    def race(self, kind, depth, undo):
        makers = [self.wait, partial(self.branch, depth, undo)]
        if depth > 1:
            makers.append(partial(self.race, "race", depth - 1, undo))
        return self.node(kind, parts=[self.random.choice(makers)() for _ in range(2 + depth % 2)])


class Interpreter:
    """Every effect is an `Entry` that commits with its step, labelled "<path> <do|undo> <name>"."""

    def __init__(self, step, path):
        self.step = step
        self.path = path
        self.flavour = "plain" if isinstance(step, AwaitablePlainSteps) else "async"

    async def run(self, node):
        step, name, kind = self.step, node["name"], node["kind"]
        parts = node.get("parts", [])
        branches = [partial(self.run, part) for part in parts]
        retries = Retries(1, f"{node.get('delay', 0):f} s")
        match kind:
            case "sequence":
                return [await branch() for branch in branches]
            case "do" | "atomic":
                undo = partial(self.effect, "undo") if node["undo"] else None
                return await getattr(step, kind)(name, self.work, node, retries=retries, undo=undo)
            case "sleep":
                return await step.sleep(name, f"{node['delay']:f} s")
            case "wait":
                return await self.wait(node)
            case "all":
                return await step.all(name, *branches, limit=node["limit"])
            case "gather":
                return await self.gather(name, branches)
            case "race" | "any":
                return await getattr(step, kind)(name, *branches)
            case "nest":
                return await step.do(name, partial(self.run, node["body"]), retries=retries)
            case "try":
                try:
                    return await self.run(node["body"])
                except Exception as error:
                    return type(error).__name__
            case "guard":
                try:
                    return await self.run(node["body"])
                except Cancelled:
                    await self.run(node["cleanup"])
                    raise
            case "invoke":
                return await step.invoke(name, interpret[self.flavour], self.child(parts[0]))
            case "many":
                children = [self.child(part) for part in parts]
                child = interpret[self.flavour]
                return await step.invoke_many(name, child, children, limit=node["limit"])
        raise ZeroDivisionError(name) if kind == "bug" else NonRetryableError(name)

    async def wait(self, node):
        options = {"type": node["type"], "key": node["key"], "timeout": f"{node['delay']:f} s"}
        try:
            return (await self.step.wait_for_event(node["name"], **options)).payload
        except NonRetryableError:
            return "timed out"

    async def gather(self, name, branches):
        if self.flavour == "plain":
            return await self.step.all(name, *branches)
        outcomes = await asyncio.gather(*(each() for each in branches), return_exceptions=True)
        errors = [each for each in outcomes if isinstance(each, BaseException)]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Exception))
        return outcomes

    def child(self, program):
        return {"path": f"{self.path}/{program['name']}", "program": program}

    def work(self, node):
        if current_tx().attempt <= node["failures"]:
            raise Declined(node["name"])
        self.effect("do+" if node["undo"] else "do", node["name"])
        return node["name"]

    def effect(self, verb, name):
        current_tx().mutate(Entry.objects.create, label=f"{self.path} {verb} {name}")


@in_both_flavours("composition-interpret")
async def interpret(event, step):
    return await Interpreter(step, event.payload["path"]).run(event.payload["program"])


def effects(path):
    """What the instance at this path did and undid, in the order committed."""
    entries = Entry.objects.filter(label__startswith=f"{path} ").order_by("pk")
    return [tuple(entry.label.split()[1:]) for entry in entries]


def check_promises(instance):
    """What must hold at the end of any program, however it was timed."""
    done = effects(instance.params["path"])
    assert instance.is_finished
    assert len(done) == len(set(done))
    steps = list(instance.steps.order_by("sequence"))
    names = [step.parts.name for step in steps if step.parts.kind == "do"]
    undoable = [name for name in names if ("do+", name) in done]
    undone = [name for verb, name in done if verb == "undo"]
    if instance.status == "complete":
        assert undone == []
    elif undone or instance.error["name"] not in ("ZeroDivisionError", "ExceptionGroup"):
        assert undone == undoable[::-1]
    if instance.status != "errored":
        waiting = [step.key for step in steps if step.status == "waiting"]
        assert waiting == [], [(step.key, step.status) for step in steps]
    taken = {
        event.consumed_by: event.payload for event in instance.events.exclude(consumed_by=None)
    }
    waits = [step for step in steps if step.event_type and step.status == "completed"]
    assert taken == {step.key: step.result["payload"] for step in waits}
    assert instance.unreached_steps == []
