"""What Numba kernels are made of: compiling, vectors, random numbers and threads."""
