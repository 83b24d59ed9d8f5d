# Claim: with more data, epistemic uncertainty and p fall, and the noise estimate nears the truth.
datasets: [line]
methods: [constant, none+scaled, concrete]
seeds: 5
length_scale: 0.01
# The paper's plain network and Gaussian NLL.
likelihood: gaussian
model:
  frequencies: 0
  input_clip: null
  hidden: [256, 256]
  activation: relu
train:
  beta: 0
  rows: 100
  steps: 2000
  batch_size: 20
  lr: 0.001
validation:
  checks: 1 # The last step is kept, so 1,000 validation rows do not help a model of 10.
sweep:
  train.rows: [10, 30, 100, 300, 1000, 3000, 10000]
