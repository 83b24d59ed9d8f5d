# Tests the paper's claim that wider layers push the dropout rate towards 0.5.
datasets: [digits, friedman-2k]
methods: [constant, none+scaled, concrete]
seeds: 3
length_scale: 0.1
# The paper's plain network and Gaussian NLL.
likelihood: gaussian
model:
  frequencies: 0
  input_clip: null
  hidden: [64, 64]
train:
  beta: 0
  steps: 2000
  lr: 0.003
validation:
  checks: 1 # The claim is about the rates at the end.
sweep:
  model.hidden: [[16, 16], [32, 32], [64, 64], [128, 128], [256, 256], [512, 512]]
