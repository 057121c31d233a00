"""Claiming for workflows that have a `Limit` or a `Rate`.

The slots in use are counted from the instances, so whatever frees an instance frees its slot. One
that is taken from a live runner leaves a `Notice`, which counts until that runner has let go.

A runner reads those counts together with the workflow's *admission counter*, chooses, and claims in
a statement that raises the counter, and takes effect only if no other runner has raised it since.
No lock outlives a statement, so a frozen runner holds up nobody.

Ready instances with the same `limit_key`, `admission` and `rate_key` form a *partition*, and are
blocked or free together. A claim looks at the most urgent instances, and, as those may all be
blocked, at the heads of the next partitions of an endless round. A partition costs the same few
index probes however long it is.
"""
