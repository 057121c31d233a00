"""A property test: workflow code means what Python says.

A seed gives the source of a workflow (`statements`, `async_statements`, `programs`). It runs with
no engine (`interpreter`), in the harness, in the harness with replay, and on a real runner, and
the runs are compared (`checks`). How exactly depends on the program's `Order`.

    ORACLE_SEEDS=1000 pytest tests/engine/oracle      # seeds 0 to 999
    ORACLE_SEEDS=417-417 pytest tests/engine/oracle   # one seed
"""
