"""Method execution: the stepping loop, checkpoints, signals, locks and MPI."""
