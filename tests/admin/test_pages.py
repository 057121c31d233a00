import json
import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.utils.html import strip_tags

from django_workflows.admin import listing
from django_workflows.models import WorkflowInstance

from . import workflows
from .pages import LIST, OVERVIEW, action_of, listed, page_of


def text_of(response):
    assert response.status_code == 200
    return " ".join(
        strip_tags(re.sub("</(h3|dt)>", " ", response.text)).replace("&quot;", '"').split()
    )


def steps_in(response):
    return [row.name for row in response.context["timeline"].rows]


def test_an_instance_shows_its_values_and_events(operator, run, workflow_harness):
    instance = run(workflows.approval)
    instance.send_event("unheard", "lost")
    instance.send_event("order.approved", {"price": Decimal("1.50")})
    workflow_harness.run_until_idle()

    text = text_of(operator.get(page_of(instance)))

    assert 'Output { "price": "1.50" }' in text
    assert 'State { "phase": "reserved" }' in text
    assert 'Result { "shelf": "B7" }' in text
    assert "1 pending" in text
    assert "Consumed by waitForEvent:approval" in text


def test_failed_attempts_show_with_one_copy_of_their_traceback(operator, run, workflow_harness):
    instance = run(workflows.retrying)
    workflow_harness.advance("90 s")
    response = operator.get(page_of(instance))
    assert re.findall(r"Attempt (\d),", text_of(response)) == ["1", "2", "3"]
    above, timeline = response.text.split('id="wf-steps"')
    assert "Why attempt 3 failed" in above
    assert timeline.count("raise Declined(message)") == 1
    assert response.text.count('data-look="work errored"') == 3


def test_many_failed_attempts_are_abridged_and_offered_whole(operator, run, workflow_harness):
    instance = run(workflows.stubborn)
    workflow_harness.advance("1 min")
    response = operator.get(page_of(instance))
    assert re.findall(r"Attempt (\d),", text_of(response)) == ["1", "6", "7", "8", "9"]
    (address,) = re.findall(r'href="([^"]+/failures/[^"]+)"', response.text)
    assert [each["attempt"] for each in operator.get(address).json()] == list(range(1, 10))


def test_unreached_steps_are_shown(operator, run):
    instance = run(workflows.quick)
    WorkflowInstance.objects.update(unreached_json=json.dumps(["do:forgotten"]))
    assert "do:forgotten" in text_of(operator.get(page_of(instance)))


def test_parent_and_child_link_to_each_other(operator, run):
    parent = run(workflows.parent, id="p")
    child = workflows.approval.get("p-child")
    assert page_of(child) in operator.get(page_of(parent)).text
    assert page_of(parent) in operator.get(page_of(child)).text
    assert listed(operator.get(LIST, {"parent": parent.pk})) == ["p-child"]


def test_a_long_value_is_cut_short_and_offered_whole(operator, run):
    value = {"text": "é" * 50_000}
    response = operator.get(page_of(run(workflows.quick, value)))
    assert "é" * 2000 not in response.text
    addresses = re.findall(r'href="([^"]+/values/[^"]+)"', response.text)
    assert [operator.get(address).json() for address in addresses] == [value] * 3


def test_another_instances_value_is_not_served(operator, run):
    one, other = run(workflows.quick), run(workflows.quick)
    assert operator.get(f"{LIST}{one.pk}/values/steps/{other.steps.get().pk}/").status_code == 404
    assert operator.get(f"{LIST}{one.pk}/values/error/0/").status_code == 404


def test_a_moved_class_or_a_damaged_value_still_renders(operator, run):
    instance = run(workflows.typed, {"number": 7, "total": 1})
    moved = instance.params_json.replace("Invoice", "Gone")
    WorkflowInstance.objects.update(params_json=moved, output_json="{<damaged")
    text = text_of(operator.get(page_of(instance)))
    assert '"number": 7' in text
    assert "{&lt;damaged" in text


def test_a_long_history_is_paged_from_its_end(operator, run):
    page = page_of(run(workflows.long, 230))
    response = operator.get(page)
    assert steps_in(response)[-2:] == ["item 229", "more"]
    seen = set(steps_in(response))
    while earlier := response.context["steps"].links.get("earlier"):
        response = operator.get(page + earlier)
        seen |= set(steps_in(response))

    assert len(seen) == 231
    assert steps_in(operator.get(page + response.context["steps"].links["later"]))[0] == "item 100"
    assert steps_in(operator.get(page, {"only": "open"})) == ["more"]
    for position in ("x", "-1", "9" * 18, "9" * 30):
        assert steps_in(operator.get(page, {"steps": position}))[-1] == "more"


def test_queries_do_not_grow_with_rows(operator, run):
    def queries(address):
        with CaptureQueriesContext(connection) as captured:
            assert operator.get(address).status_code == 200
        return len(captured)

    short, long = run(workflows.long, 1), run(workflows.long, 60)
    run(workflows.failing)
    before = queries(LIST), queries(OVERVIEW)
    for workflow in [workflows.failing, workflows.approval] * 5:
        run(workflow)
    assert queries(page_of(long)) == queries(page_of(short))
    assert (queries(LIST), queries(OVERVIEW)) == before


def test_reading_needs_the_view_permission_itself(staff, run):
    instance = run(workflows.failing)
    client = staff("add", "change", "delete", "signal")
    values, log = (f"{LIST}{instance.pk}/{tail}/" for tail in ("values/params/0", "history"))
    for address in (LIST, OVERVIEW, page_of(instance), values, log):
        assert client.get(address).status_code == 403
        assert client.get(address, headers={"X-Workflows-Live": "1"}).status_code == 403
    assert f'href="{LIST}"' not in client.get("/admin/").text
    assert "eclined" not in client.post(action_of(instance, "retry_failed_step"), follow=True).text
    assert LogEntry.objects.count() == 1


def test_the_list_is_filtered(operator, run):
    run(workflows.failing, id="failed")
    run(workflows.approval, id="waiting")
    old = run(workflows.quick, id="old")
    long_ago = timezone.now() - timedelta(days=400)
    WorkflowInstance.objects.filter(pk=old.pk).update(version=2, created_at=long_ago)

    assert listed(operator.get(LIST)) == ["old", "waiting", "failed"]
    assert listed(operator.get(LIST, {"status__exact": "waiting"})) == ["waiting"]
    assert listed(operator.get(LIST, {"workflow_name": "admin-failing"})) == ["failed"]
    assert listed(operator.get(LIST, {"error_name": "Declined"})) == ["failed"]
    assert listed(operator.get(LIST, {"version": 2})) == ["old"]
    assert listed(operator.get(LIST, {"created_at__lt": long_ago + timedelta(days=1)})) == ["old"]


@pytest.mark.parametrize("query", ["version=x", "workflow_name=%00", "error_name=%00", "p=99999"])
def test_a_bad_filter_is_not_a_server_error(operator, query):
    assert operator.get(f"{LIST}?{query}", follow=True).status_code == 200


@pytest.mark.parametrize(
    ("term", "found"),
    [
        (" order-1 ", ["order-1"]),
        ("ORDER-1", ["order-1"]),
        ("admin-quick/order-1", ["order-1"]),
        ("admin-typed/order-1", []),
        ("12", ["order-12"]),
        ("two words", ["two words"]),
        ("%", []),
    ],
)
def test_search_takes_an_id_as_people_type_it(operator, term, found):
    workflows.quick.start_batch([{"id": id} for id in ("order-1", "order-12", "two words")])
    assert listed(operator.get(LIST, {"q": term})) == found


def test_a_bounded_count_says_so_and_every_page_is_reachable(operator, monkeypatch):
    monkeypatch.setattr(listing, "COUNT_LIMIT", 100)
    workflows.quick.start_batch([{}] * 230)
    assert "Select all 100+ workflow instances" in text_of(operator.get(LIST))
    assert "?p=3" in operator.get(LIST, {"p": 2}).text
    assert len(listed(operator.get(LIST, {"p": 5}))) == 30


def test_the_overview_counts_and_links_to_what_it_counted(operator, run, live_runner):
    for workflow in (workflows.failing, workflows.failing, workflows.quick, workflows.approval):
        run(workflow)
    response = operator.get(OVERVIEW)

    text = text_of(response)
    assert "1 complete 2 errored 0 terminated" in text
    assert "worker-1:41" in text
    assert "No runner is alive" not in text
    figures = [*response.context["totals"], response.context["errors"][0][2]]
    assert [figure.number for figure in figures] == [0, 1, 0, 1, 2, 0, 2]
    assert all(len(listed(operator.get(each.url))) == each.number for each in figures)


@pytest.mark.parametrize(("concurrency", "threads"), [(None, "7"), (16, "7 of 16")])
def test_the_overview_shows_each_runners_load(operator, live_runner, concurrency, threads):
    live_runner.concurrency, live_runner.threads, live_runner.connections = concurrency, 7, 5
    live_runner.waiting_for = "processor"
    live_runner.save()
    assert f"The processor {threads} 5 0" in text_of(operator.get(OVERVIEW))


@pytest.mark.parametrize("address", [LIST, OVERVIEW])
def test_there_is_a_warning_when_no_runner_is_alive(operator, address):
    assert "No runner is alive" in text_of(operator.get(address))


@pytest.mark.parametrize(
    "changes",
    [
        {"LANGUAGE_CODE": "de", "USE_THOUSAND_SEPARATOR": True},
        {"USE_TZ": False, "TIME_ZONE": "Asia/Kolkata"},
    ],
)
def test_pictures_and_links_hold_under_other_settings(settings, changes, run, staff):
    for name, value in changes.items():
        setattr(settings, name, value)
    client = staff("view")
    instances = [run(each) for each in (workflows.retrying, workflows.racing, workflows.failing)]
    assert client.get(LIST).status_code == 200
    for address in (OVERVIEW, *map(page_of, instances)):
        numbers = re.findall(r' (?:x|y|x1|width|height)="([^"]*)%"', client.get(address).text)
        assert numbers
        assert all(0 <= float(number) <= 100 for number in numbers)
