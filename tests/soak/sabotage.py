"""Imported by a runner, this takes out the safeguard that `SOAK_WITHOUT` names."""

import os

from django_workflows.store import committing

SAFEGUARDS = {
    "fence": ("_fenced", " AND token = r.fence"),
    "wake-counter": ("_update_instances", "AND (r.status <> 'waiting' OR t.wakes = r.wakes)"),
}


def remove(function, condition):
    build = getattr(committing, function)

    def build_without(*args):
        sql = build(*args)
        assert condition in sql, f"{function} no longer holds {condition!r}."
        return sql.replace(condition, "")

    setattr(committing, function, build_without)


remove(*SAFEGUARDS[os.environ["SOAK_WITHOUT"]])
