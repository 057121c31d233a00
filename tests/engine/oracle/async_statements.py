"""Random statements that use asyncio and anyio."""

import sys

from .source import Order
from .statements import Statements


class AsyncStatements(Statements):
    def simple_kinds(self, place):
        kinds = super().simple_kinds(place)
        if not place.in_callback:
            kinds += [self.yield_to_loop, self.gather_steps, self.timed_out_step]
        return kinds

    def compound_kinds(self, place):
        kinds = super().compound_kinds(place)
        if not place.in_callback:
            kinds += [self.gather, self.task_group, self.timeout, self.timeout]
            if not place.interruptible:
                kinds += [self.wait, self.as_completed, self.as_completed]
                kinds += [self.queue, self.cancel_task, self.semaphore]
        return kinds

    def sleep(self, place):
        # Inside a callback, asyncio's time is real.
        if place.in_callback or self.chance(0.5):
            super().sleep(place)
        else:
            module = self.pick("asyncio", "asyncio", "anyio")
            self.line(f"await {module}.sleep(ledger.seconds({place.label(self.site())}))")

    def yield_to_loop(self, place):
        self.line("await asyncio.sleep(0)")

    def timed_out_step(self, place):
        with self.block("with suppress(StepTimeoutError)"):
            self.line(f'await step.do({self.step_name(place, "hang")}, hang, timeout="5 ms")')
            self.fold(place, '"not reached"')

    def gather_steps(self, place):
        name = self.step_name(place, "work")
        label = place.concurrent(place.variable).looping("n").label(self.site())
        call = f"step.do({name}, work, ledger.ask({label}, {place.variable}))"
        self.line(f"answers = await asyncio.gather(*[{call} for n in range(2)])")
        self.fold(place, f"[ledger.take({label}, each) for n, each in enumerate(answers)]")

    def gather(self, place):
        # A cancelled `gather` does not wait for the cleanup of its tasks.
        inner = place.but(cleanup_steps=place.cleanup_steps and not place.interruptible)
        function, items = self.function_of_items(inner, self.statements)
        self.fold(place, f"await asyncio.gather(*map({function}, {items}))")

    def semaphore(self, place):
        name = f"semaphore{self.site()}"
        self.line(f"{name} = asyncio.Semaphore({self.pick(1, 2)})")

        def body(inner):
            with self.block(f"async with {name}"):
                self.rival(inner)

        function, items = self.function_of_items(place, body)
        self.fold(place, f"await asyncio.gather(*map({function}, {items}))")

    def task_group(self, place):
        bodies, inner = [self.statements] * 2, place
        if self.chance(0.4):
            sibling = self.certain_loser if self.order is Order.IRRELEVANT else self.rival
            bodies = [sibling, self.failing_rival]
            inner = place.but(interruptible=True, cancellable=True)
        functions, variables = self.branches(inner, bodies)
        with self.catching(place), self.block("async with asyncio.TaskGroup() as group"):
            for function in functions:
                self.line(f"group.create_task({function}())")
        self.fold(place, variables)

    def pass_on(self, place, site, *, in_order):
        """Give a task's result to a step that has the same name for every task."""
        inner = place.concurrent(place.variable).looping(f"i{site}")
        value = f"mix({place.variable}, value)" if in_order else "value"
        call = self.call_expression(inner, value, name=place.label(site))
        self.line(f"{place.variable} += {call}")
        if self.chance(0.5):
            self.sleep(inner)

    def wait(self, place):
        site = self.site()
        function, items = self.function_of_items(place, self.rival)
        pending, when = f"pending{site}", self.pick("FIRST_COMPLETED", "ALL_COMPLETED")
        self.line(f"{pending} = [asyncio.create_task({function}(item)) for item in {items}]")
        with self.block(f"while {pending}"):
            self.line(f"done, {pending} = await asyncio.wait({pending}, return_when={when!r})")
            # The order of a set is not the interpreter's.
            with self.block("for task in done"):
                self.line(f"i{site}, value = task.result()")
                self.pass_on(place, site, in_order=self.order is Order.BY_CHANCE)

    def as_completed(self, place):
        site = self.site()
        function, items = self.function_of_items(place, self.rival)
        awaitables = self.pick(
            f"[asyncio.create_task({function}(item)) for item in {items}]",
            f"[{function}(item) for item in {items}]",
            # Python 3.11 mistakes a generator for a coroutine.
            f"({function}(item) for item in {items})"
            if sys.version_info >= (3, 12)
            else f"map({function}, {items})",
        )
        with self.block(f"for future in asyncio.as_completed({awaitables})"):
            self.line(f"i{site}, value = await future")
            self.pass_on(place, site, in_order=self.order is not Order.IRRELEVANT)

    def queue(self, place):
        site = self.site()
        queue, index = f"queue{site}", f"i{site}"
        consumers = 1 if self.order is Order.IRRELEVANT else 2
        self.line(f"{queue} = asyncio.Queue({self.pick(0, 1) if consumers == 1 else 0})")

        def produce(inner):
            with self.block(f"for {index} in range(3)"):
                self.sleep(inner.looping(index))
                self.call(inner.looping(index))
                self.line(f"await {queue}.put(({index}, {inner.variable}))")
            for _ in range(consumers):
                self.line(f"await {queue}.put(None)")

        def consume(inner):
            with self.block(f"while entry := await {queue}.get()"):
                self.line(f"{index}, value = entry")
                self.fold(inner, "value")
                self.rival(inner.looping(index))

        functions, _ = self.branches(place, [produce] + [consume] * consumers)
        self.fold(place, f"await asyncio.gather({', '.join(f'{each}()' for each in functions)})")

    def cancel_task(self, place):
        body = self.certain_loser if self.order is Order.IRRELEVANT else self.rival
        inner = place.but(interruptible=True, cancellable=True)
        [function], variable = self.branches(inner, [body])
        task = f"task{self.site()}"
        self.line(f"{task} = asyncio.create_task({function}())")
        self.pick(self.sleep, self.sleep if self.order is Order.BY_TIME else self.call)(place)
        self.line(f"{task}.cancel()")
        self.line(f"await asyncio.wait([{task}])")
        self.fold(place, f"{task}.cancelled(), {variable}")

    def timeout(self, place):
        seconds, body = f"ledger.seconds({place.label(self.site())})", self.statements
        if self.chance(0.25):
            seconds = "FOREVER.total_seconds() / 2"
        elif self.order is Order.IRRELEVANT or self.chance(0.2):
            body = self.certain_loser
        inner = place.but(interruptible=True, cancellable=True)
        form = self.pick("timeout", "wait_for", "fail_after")
        with self.block("try"):
            if form == "timeout":
                with self.block(f"async with asyncio.timeout({seconds})"):
                    body(inner)
            elif form == "wait_for":
                [function], _ = self.branches(inner, [body])
                self.fold(place, f"await asyncio.wait_for({function}(), {seconds})")
            else:
                # anyio cancels every await in an expired scope, those of a `finally` too.
                with self.block(f"with anyio.fail_after({seconds})"):
                    body(inner.but(cleanup_steps=False))
        with self.block("except TimeoutError"):
            self.fold(place, '"expired"')
