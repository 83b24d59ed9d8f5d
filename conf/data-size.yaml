# Tests the paper's claim that with more data, epistemic uncertainty and the dropout rates fall,
# and the estimated noise approaches the true one.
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
  checks: 1 # The last step is saved, so 1,000 validation rows cannot help a model of 10 rows.
sweep:
  train.rows: [10, 30, 100, 300, 1000, 3000, 10000]
