"""Connections that belong to a runner, and that its threads borrow.

Each thread keeps its own `DatabaseWrapper`, with whatever state Django and libraries put there.
Only the driver's connection moves between threads.
"""
