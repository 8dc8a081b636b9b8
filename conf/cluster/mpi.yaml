# The ranks of `mpirun -n 33 skelsim run cluster=mpi`: rank 0 drives, and every other rank is a worker.
kind: mpi
cores: 1         # threads of each rank
interface: null  # the network between the ranks, such as ib0; null: the one of the host's name
