"""Each page's Python blocks, joined into one module and run."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from django.contrib.auth.models import User
from django.core.checks import run_checks
from django.core.management import CommandError, call_command

from django_workflows import WorkflowFailed, get_workflow, workflow
from django_workflows.testing import Harness
from tests.support.docs import read


@pytest.fixture
def rules(load_page, settings):
    # Django 6.1 warns of mail that is sent without this.
    settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    return load_page("explanation/rules-of-workflows.md")


@pytest.fixture
def user(db):
    return User.objects.create(username="customer", email="a@example.com", is_active=False)


@pytest.mark.parametrize(
    ("page", "test"),
    [("declared-workflows", "test_onboarding"), ("schedules", "test_the_sales_report")],
)
def test_the_tests_in_the_guides_pass(load_page, harness, page, test):
    getattr(load_page(f"how-to/{page}.md"), test)(harness)
    assert run_checks(tags=["workflows"]) == []


def test_the_guide_to_changing_code(load_page, harness, empty_registry, capsys):
    def paying(name):
        return lambda event, step: [step.do(name, int), step.sleep("settle", "3 days")]

    old = workflow("refund")(paying("pay")).start_batch([{"id": "refund-17"}, {"id": "refund-18"}])
    harness.run_until_idle()
    workflow("refund")(paying("pay out"))
    with pytest.raises(CommandError) as error:
        call_command("check_workflow_histories")
    said = f"{capsys.readouterr().out}CommandError: {error.value}"
    assert said in read("how-to/changing-code.md")

    empty_registry()
    page = load_page("how-to/changing-code.md")
    old[0].result()
    page.refund.start().result()
    assert capsys.readouterr().out.split() == ["screening", "paying"]
    assert get_workflow("refund") == page.refund_v2


def test_the_check_warns_of_exactly_the_marked_lines(rules):
    lines = enumerate(Path(rules.__file__).read_text("utf-8").splitlines(), 1)
    marked = [(f"{rules.__file__}:{n}", line[-4:]) for n, line in lines if "# W1" in line]
    found = [(each.msg.split(": ")[0], each.id[-4:]) for each in run_checks(tags=["workflows"])]
    assert sorted(found) == sorted(marked) != []


def test_only_a_step_keeps_a_draw(rules, harness):
    rules.random = Mock(**{"random.side_effect": [0.1, *[0.9] * 9]})
    assert rules.trial.start().result()[0] is True
    rules.random = Mock(**{"random.side_effect": [0.1, *[0.9] * 9]})
    assert rules.trial_wrong.start().result()[0] is False


def test_only_a_step_sends_one_mail(rules, user, mailoutbox):
    with Harness():
        rules.remind.start(user.pk).result()
    assert len(mailoutbox) == 1
    with Harness(allow_queries=True):
        rules.remind_wrong.start(user.pk).result()
    assert len(mailoutbox) == 3
    with Harness(), pytest.raises(AssertionError, match="outside a step"):
        rules.remind_wrong.start(user.pk).result()


def test_only_a_stored_name_exports_once(rules, workflow_harness, user, capsys):
    assert rules.export.start().result() == [user.pk]
    rules.export_wrong.start().result()
    assert capsys.readouterr().out.split() == [str(user.pk), "exporting", "exporting"]


def test_only_a_result_survives_replay(rules, harness):
    assert rules.collect_wrong.start().result() == []
    assert rules.collect.start().result() == ["receipt"]


def test_a_charge_keeps_its_key_and_a_decline_is_final(rules, harness, user, mailoutbox):
    rules.bank = Mock(**{"charge.side_effect": [ConnectionError, "paid", "declined"]})
    (june,) = rules.renew([user], "june")
    june.result()
    first, second = rules.bank.charge.call_args_list
    assert (first, User.objects.get().is_active, len(mailoutbox)) == (second, True, 1)

    assert rules.renew([user], "june") == []
    with pytest.raises(WorkflowFailed, match="declined"):
        rules.renew([user], "july")[0].result()
    assert rules.bank.charge.call_count == 3


def test_a_race_is_won_by_whatever_comes_first(rules, harness):
    answered, ignored = rules.await_reply.start(), rules.await_reply.start()
    answered.send_event("replied")
    assert (answered.result(), ignored.result()) == (True, False)
