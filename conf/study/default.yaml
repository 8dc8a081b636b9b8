# @package _global_
# A first look, in seconds: shallow networks, where the theorem's widths are cheap to sample.
skeletons: [mlp:1, mlp:2]
activations: [relu, tanh, gelu]
widths: [64, 256, 1024, 4096, theorem]
epsilons: [0.1]
deltas: [0.05, 0.01]
rhos: [-0.5, 0.5]
trials: 2000
store: default.zarr
