import pytest
from django.utils.http import urlsafe_base64_encode
from hypothesis import given
from hypothesis import strategies as st

from django_workflows.api.cursors import read_cursor, write_cursor
from django_workflows.api.errors import InvalidCursor
from django_workflows.models import Status, WorkflowInstance

from . import workflows
from .conftest import ok, refusal

ECHOES = "api:echo/instances"
BAD_CURSOR = (400, "INVALID_CURSOR")
row_numbers = st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=5)


def pages(api, path, **query):
    while True:
        yield (page := ok(api.get(path, query)))
        if "nextCursor" not in page:
            return
        query["cursor"] = page["nextCursor"]


def ids(page):
    return [instance["id"] for instance in page["instances"]]


def test_no_row_is_repeated_or_skipped_while_instances_come_and_change(api):
    existing = [f"{number:02}" for number in range(40)]
    workflows.echo.start_batch({"id": id} for id in existing)
    workflows.listen.start(id="of another workflow")
    seen = []

    for turn, page in enumerate(pages(api, ECHOES, pageSize=7)):
        seen += ids(page)
        assert page["hasNextPage"] == (len(seen) < 40)
        workflows.echo.start_batch([{}] * 3)
        for number, id in enumerate(existing):
            status = Status.values[(number + turn) % len(Status.values)]
            WorkflowInstance.objects.filter(instance_id=id).update(status=status)
        WorkflowInstance.objects.filter(instance_id=seen[-1]).delete()

    assert seen == existing[::-1]


def test_the_default_size_a_status_and_a_full_last_page(api):
    workflows.echo.start_batch({"id": f"{number:02}"} for number in range(50))
    WorkflowInstance.objects.filter(instance_id__endswith="0").pause()

    assert [len(ids(page)) for page in pages(api, ECHOES)] == [25, 25]
    paused = pages(api, ECHOES, status="paused", pageSize=3)
    assert [ids(page) for page in paused] == [["40", "30", "20"], ["10", "00"]]


def test_history_has_a_thousand_of_each_a_page(api, workflow_harness):
    instance = workflows.count.start(1001, id="c")
    workflow_harness.run_until_idle()
    path = "api.count/instances/c/history"

    first, second = pages(api, path)

    assert [each["payload"] for each in first["emissions"]] == list(range(1000))
    assert [step["name"] for step in first["steps"]] == ["count", "stop"]
    assert ([each["payload"] for each in second["emissions"]], second["steps"]) == ([1000], [])
    instance.restart()
    assert refusal(api.get(path, {"cursor": first["nextCursor"]})) == BAD_CURSOR


def test_each_list_of_the_history_keeps_its_own_place(api, workflow_harness, monkeypatch):
    monkeypatch.setattr("django_workflows.api.queries.HISTORY_PAGE", 1)
    instance = workflows.count.start(3, id="c")
    workflow_harness.run_until_idle()
    for number in range(4):
        instance.send_event("note", number)

    found = list(pages(api, "api.count/instances/c/history"))

    assert [step["name"] for page in found for step in page["steps"]] == ["count", "stop"]
    assert [each["payload"] for page in found for each in page["events"]] == [0, 1, 2, 3]
    assert [each["payload"] for page in found for each in page["emissions"]] == [0, 1, 2]


@pytest.mark.parametrize(
    "cursor", ["x", "\0", "é", "A" * 100_000, write_cursor(1, 2), write_cursor(2**63)], ids=len
)
def test_a_bad_cursor(api, cursor):
    workflows.echo.start(id="e")
    for path in (ECHOES, f"{ECHOES}/e/history"):
        assert refusal(api.get(path, {"cursor": cursor})) == BAD_CURSOR


def test_the_largest_cursor_fits_every_column(api):
    instance, largest = workflows.echo.start(id="e"), 2**63 - 1
    assert ids(ok(api.get(ECHOES, {"cursor": write_cursor(largest)}))) == ["e"]
    cursor = write_cursor(instance.pk, 1, largest, largest, largest)
    assert ok(api.get(f"{ECHOES}/e/history", {"cursor": cursor}))["steps"] == []


@given(row_numbers)
def test_a_cursor_gives_back_its_numbers(numbers):
    assert read_cursor(write_cursor(*numbers), len(numbers)) == numbers


@st.composite
def damaged_cursors(draw):
    text = write_cursor(*draw(row_numbers))
    at = draw(st.integers(0, len(text)))
    return text[:at] + draw(st.text(max_size=2)) + text[at + draw(st.integers(0, 2)) :]


@given(
    st.text(st.characters())
    | damaged_cursors()
    | st.binary().map(urlsafe_base64_encode)
    | st.text("0123456789.-+_ e\n").map(str.encode).map(urlsafe_base64_encode)
)
def test_any_text_is_refused_or_is_exactly_a_cursor(text):
    for count in range(1, 6):
        try:
            numbers = read_cursor(text, count)
        except InvalidCursor:
            continue
        assert len(numbers) == count
        assert all(0 <= number < 2**63 for number in numbers)
        assert write_cursor(*numbers) == text
