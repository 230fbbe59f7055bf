"""Threads and MPI ranks. Results do not depend on the number of either."""
