import re
import runpy
from textwrap import dedent, indent

import pytest
from django.core.checks import run_checks

pytestmark = pytest.mark.usefixtures("empty_registry")

HEADER = """\
import datetime as dt, logging, os, random, secrets, time, urllib.request, uuid
from datetime import date, datetime, timedelta
from functools import partial
from random import choice
from time import time as seconds
from django.contrib.auth import get_user_model
from django.core.mail import send_mail
from django.db import connection
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.functional import SimpleLazyObject
from django_workflows import workflow
from tests.testapp import models
from tests.testapp.models import Entry

logger = logging.getLogger(__name__)
lazy = SimpleLazyObject(lambda: 1 / 0)
PRICES = {}
child = workflow("child")(lambda event, step: None)

def work(*args): return args
def make_callback(): return lambda: Entry.objects.count()
def endless(step): return endless(step)
"""


@pytest.fixture
def check(tmp_path):
    """Each warning's line and id, and the same as the `# W1xx` comments in the code expect."""

    def check(body, above="", head="def body(event, step):"):
        text = (
            f"{HEADER}{dedent(above)}\n@workflow('checked')\n{head}\n{indent(dedent(body), '    ')}"
        )
        path = tmp_path / "flows.py"
        path.write_text(text)
        runpy.run_path(str(path))
        found = [
            (int(re.match(rf"{re.escape(str(path))}:(\d+):", each.msg)[1]), each.id[-4:])
            for each in run_checks(tags=["workflows"])
        ]
        lines = enumerate(text.splitlines(), 1)
        return sorted(found), [(n, id) for n, line in lines for id in re.findall(r"W1\d\d", line)]

    return check


@pytest.mark.parametrize(
    "body",
    [
        "x = timezone.now()  # W101",
        "x = datetime.now(), dt.datetime.utcnow()  # W101 W101",
        "x = date.today()  # W101",
        "x = time.monotonic() - seconds()  # W101 W101",
        "x = timezone.localdate()  # W101",
        "if event.timestamp.hour > 12: return  # W101",
        "late = event.timestamp.hour > 12\nwhile late: pass  # W101",
        "x = random.random(), choice([1, 2])  # W102 W102",
        "x = uuid.uuid4().hex  # W102",
        "x = secrets.token_hex(), os.urandom(4)  # W102 W102",
        "x = random.Random().random()  # W102",
        "step.do('pay', work, uuid.uuid4())  # W102",
        "from uuid import uuid4 as new\nnew()  # W102",
        "Entry.objects.create(label='x')  # W103",
        "models.Entry.objects.filter(label='x').order_by('pk').first()  # W103",
        "get_user_model().objects.count()  # W103",
        "Entry(label='x').save()  # W103",
        "entry = get_object_or_404(Entry)  # W103\nentry.delete()  # W103",
        "rows = Entry.objects.all()\nfor row in rows: pass  # W103",
        "x = [row.pk for row in Entry.objects.all()[:5]]  # W103",
        "x = len(Entry.objects.all()), Entry.objects.values('pk')[0]  # W103 W103",
        "if Entry.objects.filter(pk=1): pass  # W103",
        "step.map('each', work, Entry.objects.values_list('pk'))  # W103",
        "with connection.cursor() as cursor: pass  # W103",
        "child.start()  # W103",
        "import requests\nrequests.post('https://example.com')  # W104",
        "import httpx\nwith httpx.Client() as client:\n    client.get('/')  # W104",
        "urllib.request.urlopen('https://example.com')  # W104",
        "send_mail('Hello', '', None, [])  # W104",
        "step.do(f'load at {time.time()}', work)  # W105",
        "step.sleep(name=str(uuid.uuid4()), duration='1 s')  # W105",
        "step.do(f'at {event.timestamp}', work)  # W105",
        "n = random.random()  # W102\nname = 'a'\nname += str(n)\nstep.do(name, work)  # W105",
        "for row in Entry.objects.all():  # W103\n    step.do(f'row {row.pk}', work)  # W105",
        "step.race('r', lambda: step.do('a', work), lambda: time.time())  # W101",
        "step.all('a', *[lambda: random.random() for _ in range(2)])  # W102",
        "def branch(item):\n    return Entry.objects.count()  # W103\nstep.map('m', branch, [1])",
        "def helper():\n    return time.time()  # W101\nhelper()\nhelper()",
    ],
)
def test_a_breach_is_found_on_its_line(check, body):
    found, expected = check(body)
    assert found == expected != []


@pytest.mark.parametrize(
    "body",
    [
        "step.do('a', uuid.uuid4), step.atomic('b', Entry.objects.count)",
        "step.do('a', lambda: Entry.objects.get(pk=random.random()))",
        "def callback():\n    return time.time()\nstep.do('a', callback)",
        "step.do('a', make_callback())",
        "step.do('a', partial(Entry.objects.create, label='x'))",
        "step.atomic('a', Entry.objects.filter(pk=1).delete)",
        "step.atomic('a', list, Entry.objects.values_list('pk', flat=True))",
        "step.map('m', lambda n: step.do('a', lambda: time.time()), [1])",
        "step.map('m', partial(step.do, 'a', lambda n: time.time()), [1])",
        "step.do(f\"at {step.now('now')} {step.do('id', uuid.uuid4)}\", work)",
        "for pk in step.do('ids', work):\n    step.do(f'row {pk} of {event.instance_id}', work)",
        "step.sleep('jitter', timedelta(seconds=random.random()))",
        "step.sleep_until('noon', timezone.now() + timedelta(hours=1))",
        "logger.info('Passage at %s, %s', timezone.now(), event.timestamp)",
        "x = timezone.localtime(event.created_at), time.gmtime(0), datetime(2030, 1, 1).date()",
        "x = uuid.uuid5(uuid.NAMESPACE_DNS, event.instance_id), uuid.UUID(int=1)",
        "x = random.Random(event.instance_id).random()",
        "x = PRICES.get('a'), event.payload.get('a'), os.environ.get('a'), lazy.get()",
        "time = event.payload\ntime.time()",
        "x = [random.random() for random in event.payload]",
        "import httpx\nhttpx.Headers().get('a')",
        "name = event.timestamp\nname = 'fixed'\nstep.do(name, work)",
        "try: pass\nexcept Entry.DoesNotExist as random: random.random()",
        "endless(step)",
        "started = time.time()  # workflows: ignore",
    ],
)
def test_correct_code_draws_no_warning(check, body):
    assert check(body) == ([], [])


def test_helpers_are_followed_with_their_step(check):
    above = """
        def stamp():
            return timezone.now()  # W101

        def notify(steps, name):
            steps.do(name, work)  # W105
            steps.do('fine', stamp)
    """
    found, expected = check("notify(step, name=stamp())", above)
    assert found == expected != []


def test_an_async_body_is_read_whatever_its_parameters_are_called(check):
    body = """
        entry = await Entry.objects.aget(pk=1)  # W103
        await s.do(entry.label, work)  # W105
        await s.do('fine', Entry.objects.acount)
        async for row in Entry.objects.all(): pass  # W103
    """
    found, expected = check(body, head="async def body(e, s):")
    assert found == expected != []


def test_a_warning_says_what_and_how_to_fix_it(check):
    check("return timezone.now()")
    (warning,) = run_checks(tags=["workflows"])
    assert warning.msg.endswith("'checked' reads the clock outside a step: timezone.now()")
    assert "step.now" in warning.hint
    assert not warning.is_serious()


def test_a_body_without_source_is_passed_over():
    exec(
        f"{HEADER}@workflow('typed-in')\ndef body(event, step): time.time()", {"__name__": "shell"}
    )
    assert run_checks(tags=["workflows"]) == []
