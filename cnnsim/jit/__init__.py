"""What all code that Numba compiles shares: options, raw pointers, SIMD vectors and the disk cache."""
