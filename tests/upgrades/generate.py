"""Write `format_1/*.json` with the release whose only migration is 0001.

    python -m tests.upgrades.generate PATH_TO_A_CHECKOUT_OF_THE_RELEASE [sqlite] [postgresql]

It needs Django 6, for the tasks. The release first leaves the instances in flight (`leave.py`).
Then it finishes a copy of them just as the test does (`finish.py`), which gives what to expect.

Every time in the data is moved back to 2001. So whatever today's date, a deadline is either long
overdue or centuries off, and the test can load the rows unchanged.
"""

import json
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.postgres import PostgresCluster
from tests.support.processes import ROOT

from .database import DATA, rows_of, run_stage


def to_text(value, depth):
    """JSON with one row, call or instance on each line."""
    if depth == 0 or not value:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if isinstance(value, list):
        return "[\n" + ",\n".join(to_text(each, 0) for each in value) + "\n]"
    items = (
        f"{json.dumps(name)}: {to_text(each, 2 if name == 'tables' else depth - 1)}"
        for name, each in value.items()
    )
    return "{\n" + ",\n".join(items) + "\n}"


def generate(release, vendor):
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(PostgresCluster()).url if vendor == "postgresql" else ""
        for name in ("path", "leave", "finish"):
            (scratch / name).mkdir()
        # The release's package, with these tests rather than its own.
        (scratch / "path" / "django_workflows").symlink_to(release / "django_workflows")
        env = {"PYTHONSAFEPATH": "1", "PYTHONPATH": f"{scratch / 'path'}{os.pathsep}{ROOT}"}
        path = DATA / f"{vendor}.json"

        data = run_stage("leave", url, scratch / "leave", env=env)
        path.write_text(to_text(data, 2) + "\n", encoding="utf-8")
        report = run_stage("finish", url, scratch / "finish", env=env | {"TEST_UPGRADED": "1"})

    # The slot that fires after the upgrade depends on the date.
    old = {row["instance_id"] for row in rows_of(data, "django_workflows_instance")}
    outcomes = sorted(report["outcomes"].items())
    data["expected"] = {id: each for id, each in outcomes if id in old or "@" not in id}
    path.write_text(to_text(data, 2) + "\n", encoding="utf-8")
    for id, note in report["notes"].items():
        if note["problem"] or note["unreached"]:
            print(f"{vendor}: check {id} by hand: {note}")


if __name__ == "__main__":
    release, *vendors = sys.argv[1:] or sys.exit(__doc__)
    for vendor in vendors or ("sqlite", "postgresql"):
        generate(Path(release).resolve(strict=True), vendor)
