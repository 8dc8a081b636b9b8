# Run it with `skelsim run examples/study.yaml`. Keys left out keep their defaults.
skeletons:
  - mlp:2
  - skeleton.yaml # paths are relative to this file
activations: [relu, sin:1.5]
widths: [64, 256, 1024]
epsilons: [0.25]
deltas: [0.05]
trials: 2000

data: points.csv
drop: [id, label]
pairs: [[0, 1], [0, 5]]
