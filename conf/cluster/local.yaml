# This machine. It needs no set-up and listens on loopback only.
kind: local
cores: null       # null: every core that this process may use
processes: false  # true: a process for each core in place of a thread; for activations that numba cannot compile
