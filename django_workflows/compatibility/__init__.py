"""Whether changed code still suits its callers and the instances that are in flight."""
