"""The small values that definitions and steps take: durations, names, retries and limits."""
