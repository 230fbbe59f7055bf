"""Points that are already in correspondence, for the method `given`."""
