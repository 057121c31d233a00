from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_workflows.duration_parser import MAX_DURATION
from django_workflows.errors import InvalidDuration
from django_workflows.values.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("250 ms", 0.25),
        ("5 s", 5),
        ("0s", 0),
        (".5 sec", 0.5),
        ("15 min", 900),
        ("1.5h", 5400),
        ("1h 30m", 5400),
        ("1h30m", 5400),
        ("1 hour, and 30 minutes", 5400),
        ("  2\N{NO-BREAK SPACE}Days\r\n", 172_800),
        ("1 week", 604_800),
        ("7 \N{MICRO SIGN}s", 0.000007),
        ("PT5M", 300),
        ("p1dt0.5s", 86_400.5),
        ("P0Y0M1DT0H", 86_400),
        (timedelta(seconds=3), 3),
    ],
)
def test_durations_are_read_as_people_write_them(value, seconds):
    assert parse_duration(value) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (30, "seconds or milliseconds"),
        (0.5, "seconds or milliseconds"),
        (" 30 ", "seconds or milliseconds"),
        pytest.param(10**5000, "seconds or milliseconds", id="huge"),
        ("-5 s", "negative"),
        (timedelta(seconds=-1), "negative"),
        ("1 month", "vary in length"),
        ("2y", "vary in length"),
        ("P1M", "vary in length"),
        ("365251 days", "1,000 years"),
        (timedelta.max, "1,000 years"),
        ("5 parsecs", "'parsecs' is unknown"),
        ("1h 2 hours", "comes twice"),
        ("1,5 h", "numbers with units"),
        ("1h 30", "numbers with units"),
        ("01:30", "numbers with units"),
        ("PT", "numbers with units"),
        ("", "numbers with units"),
        pytest.param("1s " * 10**6, "100 characters", id="long"),
        (None, "NoneType"),
        (True, "bool"),
    ],
)
def test_a_refusal_names_its_cause(value, reason):
    with pytest.raises(InvalidDuration, match=reason):
        parse_duration(value)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 s"),
        (0.25, "250 ms"),
        (1.5, "1.5 s"),
        (40, "40 s"),
        (59.99, "59.9 s"),
        (60, "1 min"),
        (7530, "2 h 5 min"),
        (86_430, "1 day"),
        (3 * 86_400 + 3600, "3 days 1 h"),
        (-90, "-1 min 30 s"),
    ],
)
def test_durations_are_shown_briefly(seconds, text):
    assert format_duration(timedelta(seconds=seconds)) == text


@given(st.timedeltas(timedelta(0), MAX_DURATION))
def test_a_shown_duration_reads_back_nearly_the_same(duration):
    assert duration / 2 <= parse_duration(format_duration(duration)) <= duration
