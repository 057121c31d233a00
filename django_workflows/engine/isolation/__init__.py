"""The rules of `isolate=True`, which are the same in a runner and in the test harness.

`caller` turns a step's function and arguments into a `Call`. The host takes that to wherever
`callee.perform` runs, and brings back an `Outcome`.
"""
