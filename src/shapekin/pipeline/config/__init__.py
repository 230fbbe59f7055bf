"""The validated settings of a run, and their comparison between runs."""
