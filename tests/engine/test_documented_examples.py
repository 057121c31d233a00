"""The examples on the composition pages, run against mocks of the services that they import."""

from unittest.mock import ANY, Mock, call

import pytest

from tests.support.probes import CANCELLED, Declined, failure, status


@pytest.fixture
def outside():
    return Mock()


@pytest.mark.parametrize("story", ["booked", "no rooms", "cancelled"])
def test_sagas(load_page, outside, harness, story):
    page = load_page("how-to/sagas.md", travel=outside)
    outside.bank.charge.return_value = "receipt"
    outside.airline.book.return_value = "flight"
    outside.hotels.book.return_value = None if story == "no rooms" else "room"
    trip = page.book_trip.start({"price": 100, "city": "Oslo"})
    harness.run_until_idle()

    undone = [call.airline.cancel("flight"), call.bank.refund("receipt", key=ANY)]
    if story == "booked":
        assert (trip.result(), outside.mock_calls[3:]) == ({"flight": "flight", "room": "room"}, [])
    elif story == "no rooms":
        assert (failure(trip)[0], outside.mock_calls[3:]) == ("errored", undone)
    else:
        trip.cancel()
        assert failure(trip) == CANCELLED
        assert outside.mock_calls[3:] == [call.hotels.cancel("room"), *undone]


def test_fan_out(load_page, outside, harness):
    page = load_page("how-to/fan-out.md", gallery=outside)
    outside.images.download.side_effect = str.upper
    outside.images.resize.side_effect = "small {}".format
    assert page.make_thumbnails.start(["a", "b"]).result() == ["small A", "small B"]

    outside.mail.send.side_effect = lambda address: address.index("@")
    assert page.run_campaign.start(["a@example.com", "b"]).result() == {"failed": ["b"]}

    outside.images.resize = resize = Mock(side_effect=[None, Declined, None, None])
    assert page.convert_album.start(["a", "b", "c"]).result() == 3
    assert resize.mock_calls == [call(path) for path in "abbc"]


@pytest.mark.parametrize(
    ("answers", "output", "reminders"),
    [
        ([("finance", True), ("manager", True)], "paid", 0),
        ([("manager", False, "no receipt"), ("manager", True)], "rejected: no receipt", 0),
        ([("manager", True), ("manager", True)], "expired", 1),
    ],
)
def test_human_approval(load_page, outside, harness, answers, output, reminders):
    page = load_page("how-to/human-approval.md", expenses=outside)
    for service in (outside.notify.ask, outside.notify.remind, outside.payroll.pay):
        service.return_value = None
    expense = page.approve_expense.start({"amount": 30}, id=7)
    harness.advance("1 day")
    for answer in answers:
        page.answer(7, *answer)

    assert expense.result() == output
    assert outside.notify.remind.call_count == reminders
    assert outside.payroll.pay.called == (output == "paid")


def test_agent_loop(load_page, outside, harness):
    async def reply(messages, on_token):
        on_token("token")
        last = messages[-1]
        calls = [last["content"]] if last["role"] == "user" else []
        return {"role": "assistant", "content": last["content"], "calls": calls}

    page = load_page("how-to/agent-loop.md", assistant=outside)
    page.think.__globals__.update(TURNS_A_RUN=2, MESSAGES_KEPT=4)
    outside.model.reply = reply
    outside.tools.run.side_effect = str.upper
    for text in "abcde":
        page.say("chat", text, text)
    harness.run_until_idle()

    chat = page.assistant.get("chat")
    assert (status(chat), chat.run_generation, chat.state) == ("waiting", 3, {"answer": ["E"]})
    assert chat.params[0] == {"role": "user", "content": "d"}
    assert outside.tools.run.mock_calls == [call(text) for text in "abcde"]


def test_hooks(load_page, outside, harness):
    load_page("reference/composition.md", monitoring=outside)
    page = load_page("how-to/sagas.md", travel=outside)
    page.book_trip.start({}, id="empty")
    harness.run_until_idle()
    assert outside.mock_calls == [call.pager.send("book-trip/empty", "KeyError")]
