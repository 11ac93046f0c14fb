"""What runs programs: the interpreter, threads, arenas, parameters and gradients."""
