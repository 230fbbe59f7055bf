"""Optional terms and constraints of the particle objective."""
