import asyncio, pytest
from django_workflows import *
from django_workflows.testing import Harness
from tests.testapp.models import Entry

def add(label):
    Entry.objects.create(label=label); return label

@workflow("s-child")
def child(event, step):
    return step.do("d", lambda: event.payload * 2)

@workflow("s-plain")
def plain(event, step):
    step.set_state({"a": 1})
    a = step.atomic("a", add, "a", undo=add)
    step.sleep("s", "10 ms")
    e = step.wait_for_event("w", type="go", timeout="1 h")
    m = step.map("m", lambda i: step.do("x", lambda: current_tx().emit(i) or i + 1), range(5))
    r = step.race("r", lambda: step.sleep("z", "1 h"), lambda: step.do("q", lambda: 7, timeout="5 s"))
    c = step.invoke("c", child, 4)
    k = step.invoke_many("k", child, [1, 2, 3], limit=2)
    return [a, e.payload, m, r, c, k, step.patched("p")]

@workflow("s-async")
async def asyn(event, step):
    async def orm():
        await Entry.objects.acreate(label="x"); return 7
    a = await step.atomic("a", add, "a", undo=add)
    await asyncio.gather(step.sleep("s", "10 ms"), step.do("g", lambda: 1))
    e = await step.wait_for_event("w", type="go", timeout="1 h")
    m = await step.map("m", lambda i: step.do("x", lambda: current_tx().emit(i) or i + 1), range(5))
    r = await step.race("r", lambda: step.sleep("z", "1 h"), lambda: step.do("q", orm, timeout="5 s"))
    c = await step.invoke("c", child, 4)
    k = await step.invoke_many("k", child, [1, 2, 3], limit=2)
    return [a, e.payload, m, r, c, k, await step.patched("p")]

WANT = ["a", 5, [1, 2, 3, 4, 5], 7, 8, [2, 4, 6], True]
@pytest.mark.parametrize("wf", [plain, asyn])
@pytest.mark.parametrize("replay", [False, True])
def test_h(db, wf, replay):
    with Harness(replay=replay) as h:
        i = wf.start(); j = wf.start()
        h.advance("1 s")
        i.send_event("go", 5)
        j.cancel()
        assert i.result() == WANT
        j.refresh_from_db()
        assert (j.status, j.error["name"]) == ("terminated", "Cancelled")
        assert Entry.objects.filter(label="a").count() == 3

@pytest.mark.parametrize("wf", [plain, asyn])
def test_r(start_runner, wf):
    r = start_runner("-v2", modules=[__name__])
    i = wf.start()
    i.send_event("go", 5)
    assert i.result(8) == WANT
    r.terminate()
    assert r.wait() == 0
    assert "ERROR" not in r.log and "WARN" not in r.log
    wf.start(); print(r.log)
    assert start_runner("--burst", "--processes=2", modules=[__name__]).wait(10) == 0
