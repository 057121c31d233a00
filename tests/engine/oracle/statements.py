"""Random statements for plain and async workflows. Each method writes one kind."""

from contextlib import contextmanager

from .source import Order, Source

MAX_DEPTH = 3


class Statements(Source):
    def simple_kinds(self, place):
        kinds = [self.call, self.iterator]
        # Whether a loser's callback goes on after a nested wait is left open.
        if not (place.in_callback and place.interruptible):
            kinds += [self.sleep, self.event, self.retried_call]
        if not place.in_callback:
            kinds += [self.touch_shared] * 3
        return kinds

    def compound_kinds(self, place):
        kinds = [self.loop, self.condition, self.try_except, self.try_finally]
        kinds += [self.context_manager, self.generator, self.step_all, self.step_map]
        if not place.in_callback:
            kinds += [self.step_race, self.step_race, self.nested_steps]
            if not self.is_async:
                kinds.append(self.raise_in_branch)
        return kinds

    def statement(self, place):
        if place.depth < MAX_DEPTH and self.chance(0.85 - 0.25 * place.depth):
            self.pick(*self.compound_kinds(place))(place.but(depth=place.depth + 1))
        else:
            self.pick(*self.simple_kinds(place))(place)

    def statements(self, place):
        for _ in range(self.pick(1, 1, 2)):
            self.statement(place)

    # Single steps

    def call_expression(self, place, value, *, behaviour="", options="", name=None):
        label = place.label(self.site())
        name = name or self.step_name(place, "work")
        callback = self.pick("work", "async_work") if self.is_async else "work"
        method = "atomic" if callback == "work" and self.chance(0.1) else "do"
        if self.chance(0.15):
            options += ', timeout="1 hour"'
        if not place.in_callback and self.chance(0.2):
            options += ", undo=revert"
        request = f"ledger.ask({label}, {value}{behaviour})"
        return f"ledger.take({label}, await step.{method}({name}, {callback}, {request}{options}))"

    def call(self, place, **details):
        self.fold(place, self.call_expression(place, place.variable, **details))

    def failing_call(self, place):
        self.call(place, behaviour=", failures=9")

    def retried_call(self, place):
        retries = f", retries=Retries(2, ledger.duration({place.label(self.site())}))"
        failures, attempts = self.pick((1, 2), (2, 3), (9, 3))
        with self.catching(place):
            self.call(place, behaviour=f", {failures=}, {attempts=}", options=retries)

    def sleep(self, place):
        duration = f"ledger.duration({place.label(self.site())})"
        self.line(f"await step.sleep({self.step_name(place, 'nap')}, {duration})")

    def event(self, place):
        wait = f"await step.wait_for_event({self.step_name(place, 'wait')}"
        if place.indexes or self.chance(0.3):
            timeout = f"ledger.duration({place.label(self.site())})"
            with self.block("with suppress(WaitForEventTimeoutError)"):
                self.line(f'{wait}, type="never", timeout={timeout})')
                self.fold(place, '"not reached"')
        else:
            self.event_keys.append(key := f"key{self.site()}")
            self.fold(place, f'({wait}, type="mail", key="{key}")).payload')

    def endless_wait(self, place):
        name = self.step_name(place, "endless")
        if place.beside_failure or self.chance(0.5):
            self.line(f"await step.sleep({name}, FOREVER)")
        else:
            self.line(f'await step.wait_for_event({name}, type="never")')

    def nested_steps(self, place):
        site = self.site()
        inner = place.concurrent(f"v{site}").but(in_callback=True, prefix="nested")
        with self.block(f"async def callback{site}(v{site}, ledger)"):
            self.call(inner)
            self.statements(inner)
            self.line(f"return v{site}")
        arguments = f"callback{site}, {place.variable}, ledger.for_callback()"
        self.fold(place, f"await step.do({self.step_name(place, 'outer')}, {arguments})")

    # Ordinary Python

    def iterator(self, place):
        """Only the body may use the shared iterator, unless any order will do."""
        if place.prefix == "body" or (self.order is Order.BY_CHANCE and not place.in_callback):
            self.fold(place, "list(islice(numbers, 2))")
        self.call(place)

    def touch_shared(self, place):
        if self.order is Order.IRRELEVANT:
            self.line(f'totals["sum"] += {place.variable}')
            return
        if self.order is Order.BY_TIME:
            self.sleep(place)
        self.line(f"trail.append({place.label(self.site())})")
        self.fold(place, "trail")
        self.call(place)

    def loop(self, place):
        index = f"i{self.site()}"
        with self.block(f"for {index} in range({self.pick(2, 2, 3)})"):
            self.statements(place.looping(index))

    def condition(self, place):
        with self.block(f"if {place.variable} % 2"):
            self.statement(place)
        with self.block("else"):
            self.statement(place)

    @contextmanager
    def catching(self, place):
        with self.block("try"):
            yield
        with self.block("except* Declined as errors"):
            self.fold(place, "messages(errors)")

    def try_except(self, place):
        with self.catching(place):
            with self.block("try"):
                self.statement(place)
                self.failing_call(place)
            with self.block("except Declined"):
                self.statement(place)
                if self.chance(0.6):
                    self.line("raise")

    def raise_in_branch(self, place):
        site = self.site()
        with self.catching(place):
            with self.block("try"):
                self.failing_call(place)
            with self.block("except Declined"):
                with self.branch(place, site) as inner:
                    self.call(inner)
                    self.line("raise")
                self.line(f"step.all({self.step_name(place, 'group')}, branch{site})")

    @contextmanager
    def cleaning_up(self, place):
        with self.block("try"):
            yield
        with self.block("finally"):
            self.line(f"{place.variable} += 1")
            if place.cleanup_steps:
                self.call(place)

    def try_finally(self, place):
        with self.cleaning_up(place):
            self.statements(place)

    def context_manager(self, place):
        name = f"manager{self.site()}"
        self.line("@asynccontextmanager" if self.is_async else "@contextmanager")
        with self.block(f"async def {name}()"):
            self.line(f"nonlocal {place.variable}")
            self.call(place)
            with self.cleaning_up(place):
                self.line("yield")
        with self.block(f"async with {name}()"):
            self.statements(place)

    def generator(self, place):
        site = self.site()
        index, inner = f"i{site}", place.but(variable=f"v{site}")
        with (
            self.block(f"async def generate{site}(v{site})"),
            self.cleaning_up(inner),
            self.block(f"for {index} in range(2)"),
        ):
            self.call(inner.looping(index))
            self.line(f"yield {index}, v{site}")

        def consume(values, *, breaks):
            with self.block(f"async for {index}, value in {values}"):
                self.fold(place, "value")
                self.statement(place.looping(index))
                if breaks:
                    self.line("break")

        values = f"generate{site}({place.variable})"
        if place.interruptible or self.chance(0.6):
            closing = "aclosing" if self.is_async else "closing"
            with self.block(f"async with {closing}({values}) as values{site}"):
                consume(f"values{site}", breaks=self.chance(0.5))
        else:
            # Nothing closes this one if the workflow is suspended inside the loop.
            consume(values, breaks=False)

    # Groups

    @contextmanager
    def branch(self, place, site):
        """Define `branch<site>()`, which changes `v<site>` in its closure."""
        self.line(f"v{site} = mix({place.variable}, {site})")
        with self.block(f"async def branch{site}()"):
            self.line(f"nonlocal v{site}")
            self.line(f"v{site} += 5")
            yield place.concurrent(f"v{site}")
            self.line(f"return v{site}")

    def branches(self, place, bodies):
        """Define a branch for each body. Gives the names of their functions and variables."""
        sites = [self.site() for _ in bodies]
        for site, body in zip(sites, bodies, strict=True):
            with self.branch(place, site) as inner:
                body(inner)
        return [f"branch{site}" for site in sites], ", ".join(f"v{site}" for site in sites)

    def function_of_items(self, place, body):
        """Define a function that changes and uses up its argument, and a list of arguments."""
        site = self.site()
        item = f'{{"index": n, "total": {place.variable}, "parts": iter(range(n, 4))}}'
        self.line(f"items{site} = [{item} for n in range({self.pick(2, 3)})]")
        with self.block(f"async def handle{site}(item)"):
            self.line('item["total"] += 5')
            self.line(f'i{site}, v{site} = item["index"], mix(item["total"], *item["parts"])')
            body(place.concurrent(f"v{site}").looping(f"i{site}"))
            self.line(f"return i{site}, v{site}")
        return f"handle{site}", f"items{site}"

    def rival(self, place):
        """The body of something whose time of finishing matters."""
        if self.order is Order.BY_TIME:
            self.sleep(place)
        self.call(place)
        self.statement(place)

    def failing_rival(self, place):
        self.rival(place)
        self.failing_call(place)

    def certain_loser(self, place):
        with self.cleaning_up(place):
            self.endless_wait(place)

    def in_group(self, place):
        return place.but(cleanup_steps=place.cleanup_steps and not place.cancellable)

    def step_all(self, place):
        bodies = [self.statements] * self.pick(2, 2, 3)
        inner = self.in_group(place)
        if not place.in_callback and self.chance(0.3):
            bodies[self.pick(0, 1)] = self.failing_rival
            inner = inner.but(beside_failure=True)
        functions, variables = self.branches(inner, bodies)
        arguments = ", ".join([self.step_name(place, "group"), *functions])
        with self.catching(place):
            self.fold(place, f"await step.all({arguments}, limit={self.pick(None, None, 1, 2)})")
        self.fold(place, variables)

    def step_map(self, place):
        function, items = self.function_of_items(self.in_group(place), self.statements)
        arguments = f"{self.step_name(place, 'group')}, {function}, iter({items})"
        self.fold(place, f"await step.map({arguments}, limit={self.pick(16, 16, 1, 2)})")
        self.fold(place, f'[item["total"] for item in {items}]')

    def step_race(self, place):
        method = self.pick("race", "any")
        if self.order is not Order.IRRELEVANT:
            bodies = [self.pick(self.rival, self.rival, self.failing_rival) for _ in range(2)]
            bodies += [self.certain_loser] * (method == "race" and self.chance(0.3))
        elif method == "any" and self.chance(0.5):
            bodies = [self.failing_rival] * 2
        else:
            bodies = [self.rival, self.certain_loser]
        self.random.shuffle(bodies)
        functions, variables = self.branches(self.in_group(place).but(interruptible=True), bodies)
        arguments = ", ".join([self.step_name(place, "group"), *functions])
        with self.catching(place):
            self.fold(place, f"await step.{method}({arguments})")
        # By the next outcome, the losers have been unwound.
        self.call(place)
        self.fold(place, variables)
