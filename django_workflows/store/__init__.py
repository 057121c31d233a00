"""The runner's statements: wake, claim, load and commit.

An instance is *ready* when it is active, has no runner and is not quarantined. Claiming it raises
its `token`, and every commit first locks the row and compares that token, so a runner that has lost
an instance can record nothing. Nothing here waits for a row lock that could hold up others.
"""
