"""Native code: a SIMD vocabulary for numba, the routines that ops share, and the cache that holds the result."""
