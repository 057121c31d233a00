"""The processes in which a runner's isolated steps run.

    runner (pool.py, child.py) -> guardian.py -> worker.py -> whatever the step starts

The worker has Django set up, and runs one call at a time. Code that spins in C would keep it from
noticing anything, so it has a guardian, which runs no code of users'. When the runner says so or
dies, or the worker ends, the guardian kills everything below itself and reports how the worker
ended. The runner has a socket to each: the *channel* to the worker, the *lifeline* to the guardian.
"""
