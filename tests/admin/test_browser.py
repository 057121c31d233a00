"""The admin in Chromium, against a real server and a real runner."""

import pytest
from playwright.sync_api import expect

from django_workflows.models import WorkflowInstance

from . import workflows
from .browser import chromium, complaints, server, visit  # noqa: F401
from .pages import LIST, OVERVIEW, page_of
from .workflows import MARKUP

# ruff: noqa: F811 - the fixtures above are arguments below.

pytestmark = [pytest.mark.browser, pytest.mark.django_db(transaction=True)]


@pytest.fixture
def runner(start_runner):
    return start_runner(modules=[workflows.__name__])


def step(page, key):
    return page.locator(f'.wf-step[data-key="{key}"]')


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def polls_in_a_minute(page):
    """How many requests the page begins while its own clock runs on."""
    page.evaluate("""() => {
        const real = window.fetch;
        window.polls = 0;
        window.fetch = (...args) => (window.polls++, real(...args));
    }""")
    page.clock.run_for(60_000)
    return page.evaluate("window.polls")


def test_steps_appear_live_and_an_event_ends_the_run(visit, operator, start_runner):
    page = visit(operator, page_of(workflows.packing.start()))
    expect(page.locator("#wf-sentence")).to_contain_text("no runner is alive")
    page.evaluate("window.loadedOnce = true")

    start_runner(modules=[workflows.__name__])
    expect(page.locator("#wf-sentence")).to_contain_text("Running “pack”")
    expect(page.locator("#wf-emissions")).to_contain_text('"boxes": 3')
    summary = step(page, "do:pack").locator("summary")
    summary.press("Enter")
    page.locator("#wf-params summary").dispatch_event("click")
    workflows.PACKING.open()

    expect(page.locator("#wf-sentence")).to_have_text("Waiting for order.approved.")
    expect(step(page, "do:pack").get_by_text('"packed"')).to_be_visible()
    expect(summary).to_be_focused()
    expect(page.locator("#wf-params pre")).to_be_hidden()
    assert page.evaluate("window.loadedOnce")

    press(page, "Send event")
    expect(page.get_by_label("Type:")).to_have_value("order.approved")
    page.get_by_label("Payload:").fill('{"by": "the night shift"}')
    press(page, "Send")
    expect(page.locator("#wf-output")).to_contain_text("the night shift")
    expect(page.locator(".wf-header button")).to_have_text(["Restart", "Delete"])


def test_a_failure_is_read_and_retried(visit, operator, runner):
    page = visit(operator, f"{LIST}add/")
    page.get_by_label("Workflow:").select_option("admin-repairable")
    press(page, "Start")
    expect(page.locator("#wf-sentence")).to_contain_text("Failed at “charge”")
    page.locator("#wf-error").get_by_text("Traceback of the step").click()
    expect(page.locator("#wf-error").get_by_text("raise Declined(message)")).to_be_visible()

    workflows.REPAIRS.record("done")
    press(page, "Retry failed step")

    expect(page.locator("#wf-status")).to_have_text("Complete")
    expect(page.locator("#wf-error")).to_have_count(0)
    page.get_by_role("link", name="Admin log").click()
    expect(page.locator("#change-history")).to_contain_text("Retried.")


def test_markup_stays_text(visit, operator, runner):
    instance = workflows.marked_up.start(MARKUP, id=MARKUP)
    page = visit(operator, page_of(instance))

    def check(*selectors):
        for selector in selectors:
            expect(page.locator(selector)).to_contain_text("<img src=x onerror=alert(1)>")
        expect(page.locator(".injected, img[src=x]")).to_have_count(0)

    check("#wf-sentence", "#content h1", "#wf-params", "#wf-state", "#wf-steps", "#wf-emissions")
    press(page, "Send event")
    page.get_by_label("Payload:").fill('"<b class=injected>"')
    check("#content h1")
    press(page, "Send")
    check("#wf-error", "#wf-events", ".messagelist")
    press(page, "Restart")
    check("#content h1")
    for address, selector in [(LIST, "#result_list"), (OVERVIEW, "#wf-workflows")]:
        page.goto(address)
        check(selector)


def test_a_viewer_can_do_nothing(visit, staff, run):
    instance = run(workflows.failing)
    page = visit(staff("view"), page_of(instance))
    expect(page.locator("#wf-status")).to_have_text("Errored")
    expect(page.locator("#content :is(form, button)")).to_have_count(0)
    for address in (LIST, OVERVIEW):
        page.goto(address)
        expect(page.locator("#content :is(select, [href$='/add/'])")).to_have_count(0)


def test_a_whole_list_is_terminated_after_a_question(visit, operator):
    workflows.approval.start_batch([{}] * 60)
    workflows.quick.start(id="spared")
    page = visit(operator, LIST)
    page.locator("#changelist-filter").get_by_role("link", name="admin-approval").click()
    page.wait_for_load_state()
    page.locator("#action-toggle").check()
    page.get_by_text("Select all 60").click()
    page.locator("select[name=action]").select_option("terminate_selected")
    page.locator("button[name=index]").click()
    expect(page.locator("#content h1")).to_have_text("Terminate 60 instances?")
    page.locator(".wf-form button").click()
    expect(page.locator(".messagelist")).to_have_text("Terminated 60 instances.")
    assert WorkflowInstance.objects.get(status="active").instance_id == "spared"


def test_an_opened_step_is_not_paged_away(visit, operator, run, workflow_harness):
    instance = run(workflows.long, 120)
    page = visit(operator, page_of(instance))
    step(page, "do:item 30").locator("summary").click()

    instance.send_event("more")
    workflow_harness.run_until_idle()

    expect(page.locator("#wf-status")).to_have_text("Complete")
    expect(step(page, "do:item 30").locator(".wf-body")).to_be_visible()
    page.get_by_role("link", name="Latest").click()
    expect(step(page, "do:extra 119")).to_be_visible()


def test_updates_stop_while_hidden_and_at_the_end(visit, operator, run):
    instance = run(workflows.approval)
    page = visit(operator, LIST)
    page.clock.install()
    page.goto(page_of(instance))

    def set_hidden(hidden):
        page.evaluate(
            """(value) => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    set_hidden(True)
    assert polls_in_a_minute(page) == 0
    instance.terminate()
    set_hidden(False)
    expect(page.locator("#wf-status")).to_have_text("Terminated")
    assert polls_in_a_minute(page) == 0


def test_the_reader_is_told_when_updates_fail(visit, operator, run, complaints):
    instance = run(workflows.approval)
    page = visit(operator, page_of(instance))
    page.context.set_offline(True)
    expect(page.locator("#wf-offline")).to_be_visible()
    page.context.set_offline(False)
    instance.delete()
    expect(page.locator("#wf-gone")).to_be_visible()
    expect(page.locator("#wf-offline")).to_be_hidden()
    complaints[:] = [each for each in complaints if "Failed to load resource" not in each]


def test_no_page_overflows_a_phone(visit, operator, run):
    instance = run(workflows.racing, {"long": "x" * 300}, id="y" * 200)
    page = visit(operator, LIST)
    page.set_viewport_size({"width": 360, "height": 700})
    for address in (page_of(instance), OVERVIEW, f"{LIST}add/"):
        page.goto(address)
        assert page.evaluate("document.querySelector('#content').scrollWidth") <= 360
