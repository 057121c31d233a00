import enum
from functools import partial
from uuid import UUID

import pytest
from django.utils.translation import gettext_lazy

from django_workflows.errors import InvalidInstanceId, InvalidName
from django_workflows.values.names import (
    check_label,
    check_step_name,
    check_workflow_name,
    clean_instance_id,
)

check_event_key = partial(check_label, what="event key")
CHECKS = {
    check_workflow_name: InvalidName,
    check_step_name: InvalidName,
    check_event_key: InvalidName,
    clean_instance_id: InvalidInstanceId,
}


class Kind(str, enum.Enum):  # noqa: UP042 - unlike a StrEnum, its str() is "Kind.PAID".
    PAID = "paid"


@pytest.mark.parametrize("check", CHECKS)
def test_good_names_come_back_as_plain_text(check):
    for name in ("a", "café ☕ no. 1", "x" * 255):
        assert check(name) == name
    assert repr(check(Kind.PAID)) == "'paid'"


@pytest.mark.parametrize("check", [check_event_key, clean_instance_id])
def test_an_int_or_uuid_is_taken_as_its_text(check):
    assert check(42) == "42"
    assert check(UUID(int=1)) == "00000000-0000-0000-0000-000000000001"
    with pytest.raises(CHECKS[check], match="255 digits"):
        check(10**5000)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("", "is empty"),
        ("x" * 256, "256 characters"),
        ("a\0", r"\\x00"),
        ("a\ud800", r"\\ud800"),
        (None, "not NoneType"),
        (True, "not bool"),
        (1.0, "not float"),
        (gettext_lazy("Yes"), "language"),
    ],
    ids=lambda part: ascii(part)[:16],
)
def test_what_no_name_may_be(check, name, reason):
    with pytest.raises(CHECKS[check], match=reason):
        check(name)


@pytest.mark.parametrize(
    ("check", "name", "reason"),
    [
        (check_workflow_name, "a/b", "contains '/'"),
        (check_workflow_name, ".", "folder"),
        (check_workflow_name, "a ", "ends with a space"),
        (check_step_name, "a>b", "nesting"),
        (check_step_name, "order #1", "repeats"),
        (check_event_key, "a\n", r"event key .* unprintable '\\n'"),
        (clean_instance_id, "a/b", "contains '/'"),
        (clean_instance_id, "..", "folder"),
    ],
)
def test_each_kind_of_name_has_its_own_rules(check, name, reason):
    with pytest.raises(CHECKS[check], match=reason):
        check(name)
