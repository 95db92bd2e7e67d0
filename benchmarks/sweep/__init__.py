"""Every interface beside its nearest rival, on inputs that nothing was tuned to."""
