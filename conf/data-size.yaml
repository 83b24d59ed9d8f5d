# Claim: with more data, epistemic uncertainty and p fall, and the noise estimate nears the truth.
datasets: [line]
methods: [concrete]
seeds: 5
length_scale: 0.01
model:
  hidden: [256, 256]
  activation: relu
train:
  rows: 100
  steps: 2000
  batch_size: 20
  lr: 0.001
validation:
  checks: 1 # The last step is kept, so 1,000 validation rows do not help a model of 10.
sweep:
  train.rows: [10, 30, 100, 300, 1000, 3000, 10000]
