"""Serial Numba kernels that release the GIL. Callers supply the threads."""
