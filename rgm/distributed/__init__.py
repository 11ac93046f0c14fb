"""One job on several processes, over MPI. Only `mpi.py` imports mpi4py, and only under a launcher."""
