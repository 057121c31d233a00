"""The runner's statements: claim, load, commit, wake and rescue.

An instance is *ready* when it is active and has no runner. Claiming it raises its `token`, and
every commit first locks the row and compares that token, so a runner that has lost an instance
can record nothing. Nothing here waits for a row lock that could hold up other instances.
"""
