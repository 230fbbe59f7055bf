"""Resolve the user's inputs to a list of subjects."""
