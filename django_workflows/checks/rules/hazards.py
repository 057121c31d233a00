"""What a workflow's body must not call, by dotted name."""

from __future__ import annotations

import re
from typing import NamedTuple

MODEL = "<model>"
QUERYSET = "<queryset>"
WORKFLOW = "<workflow>"
STEP = "<step>"
EVENT = "<event>"


class Rule(NamedTuple):
    id: str
    deed: str
    remedy: str


CLOCK = Rule(
    "W101",
    "reads the clock outside a step",
    'Each replay would get another time. Use step.now("name"), or event.created_at.',
)
CHANCE = Rule(
    "W102",
    "draws a random value outside a step",
    "Each replay would draw another. Draw it in step.do(), and use what that returns.",
)
DATABASE = Rule(
    "W103",
    "uses the database outside a step",
    "Each replay would do it again, on other data. Move it into step.atomic() or step.do().",
)
NETWORK = Rule(
    "W104",
    "calls another service outside a step",
    "Each replay would call it again. Move the call into step.do().",
)
NAME = Rule(
    "W105",
    "builds a step's name from a value that changes on replay",
    "Under a new name, the step would run again. Use the params or an earlier step's result.",
)

_QUERIES = (
    "a?(get|create|get_or_create|update_or_create|bulk_create|bulk_update|count|in_bulk|iterator"
    "|latest|earliest|first|last|aggregate|exists|contains|update|delete|explain)"
)
_LAZY = (
    "(all|filter|exclude|annotate|alias|order_by|reverse|distinct|values|values_list|dates|datetimes"
    "|union|intersection|difference|select_related|prefetch_related|defer|only|using|raw"
    "|select_for_update)"
)
_GIVES_ROW = "a?(get|create|latest|earliest|first|last)"
_SHORTCUT = r"django\.shortcuts\.a?get_"
_VERBS = "(get|post|put|patch|delete|head|options|request|send|stream|urlopen)"

_CALLS = {
    CLOCK: [
        r"time\.(time|monotonic|perf_counter|process_time)(_ns)?",
        r"datetime\.(datetime\.(now|utcnow|today)|date\.today)",
        r"(django\.utils\.timezone|arrow|arrow\.api|pendulum)\.(now|utcnow|today)",
    ],
    CHANCE: [
        r"(numpy\.)?random\.(?!seed|getstate|setstate|default_rng)[a-z_]+",
        r"random\.SystemRandom\(\)\.\w+",
        r"secrets\.(token_\w+|choice|randbelow|randbits)",
        r"uuid\.uuid[14678]",
        r"(os|posix|nt)\.urandom",
        r"django\.utils\.crypto\.get_random_string",
    ],
    DATABASE: [
        rf"{QUERYSET}\.{_QUERIES}",
        rf"{MODEL}\(\)\.a?(save|delete|refresh_from_db)",
        rf"{WORKFLOW}\.a?(start|start_batch|get|send_event|restart_or_create)",
        rf"{_SHORTCUT}(object|list)_or_404",
        r"django\.utils\.connection\.ConnectionProxy\(\)\.cursor",
    ],
    NETWORK: [
        rf"(requests|httpx|aiohttp|urllib3)(\.\w+)*(\(\))?\.{_VERBS}",
        r"urllib\.request\.(urlopen|urlretrieve)",
        r"http\.client\.HTTPS?Connection\(\)\.request",
        r"django\.core\.mail\.(send_mail|send_mass_mail|mail_admins|mail_managers)",
    ],
}
_WITHOUT_ARGUMENTS = {
    CLOCK: [
        r"time\.(localtime|gmtime|ctime|asctime)",
        r"django\.utils\.timezone\.local(time|date)",
    ],
    CHANCE: [r"random\.Random", r"numpy\.random(\.\w+)?\.default_rng"],
}
# These hold data that is already here, and `get` is a dict's.
_INERT = r".*\.(codes|cookies|structures|\w*Headers\w*|\w*Cookie\w*|\w*Dict|QueryParams)\b.*"


def rule_against(callee: str, has_arguments: bool) -> Rule | None:
    for table in [_CALLS] if has_arguments else [_CALLS, _WITHOUT_ARGUMENTS]:
        for rule, patterns in table.items():
            if re.fullmatch("|".join(patterns), callee) and not re.fullmatch(_INERT, callee):
                return rule
    return None


def result_of(callee: str) -> str | None:
    """A name for what a call gives, where it is worth following."""
    if re.fullmatch(rf"{QUERYSET}\.{_GIVES_ROW}|{_SHORTCUT}object_or_404", callee):
        return f"{MODEL}()"
    if callee.startswith(f"{QUERYSET}."):
        return QUERYSET if re.fullmatch(rf"{QUERYSET}\.{_LAZY}", callee) else None
    if callee == "django.contrib.auth.get_user_model":
        return MODEL
    is_class = callee == MODEL or callee.rpartition(".")[2][:1].isupper()
    return f"{callee}()" if is_class else None
