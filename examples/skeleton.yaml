# Two inputs, a branch and a skip connection. A sweep fills in the activations that are left out.
inputs: 2
bias: 0.1
nodes:
  a:
    in: [x0, x1]
  b:
    in: [a]
  c:
    in: [a, x0]
    activation: tanh
  out:
    in: [a, b, c]
