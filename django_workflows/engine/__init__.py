"""Replay: what each step call does. No SQL and no Django models.

A *passage* is one run of a workflow function from its top. Each step call gets a key from its
`Scope`. If the history holds a settled `Record` under that key, the call gives the stored outcome.
If not, the step runs, and its record is committed before the workflow sees the outcome. A step that
must wait *parks*; when nothing can go on, the passage suspends and the instance is only a row.

The steps' logic is written once, as coroutines, against a `Driver`. `tasks.TaskDriver` awaits them
on an event loop. `threads.ThreadDriver` blocks instead, so there they finish in one `send(None)`.
Everything outside the process is reached through a `Host`: the runner, or the test harness.
"""
