"""A Gaussian posterior over shapes, which completes partial evidence and measures deviations."""
