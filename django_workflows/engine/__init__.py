"""Replay: running a workflow function against its history. No SQL and no Django models.

docs/explanation/architecture.md explains the words and the protocols. From the outside in:

| Module | Its job |
|---|---|
| `lifecycle` | One passage from start to end: the body, any undoing, and how the instance is left |
| `drivers/` | Running workflow code: as greenlets, or as tasks on a loop of their own |
| `steps/` | What each kind of step does |
| `scheduler` | The order in which things happen, and when to suspend |
| `passage` | What those share: the `history`, the `phase`, and the `origins` of errors |
| `protocols` | What the engine needs from the runner or the test harness |
"""
