# A small GPT on 40,000 characters of Shakespeare, which it overfits on a CPU.
datasets: [shakespeare]
models: [gpt]
methods: [constant, none, none+scaled, none-slow+scaled, search, concrete, concrete-heldout]
seeds: 3
model:
  width: 96
  depth: 2
  heads: 3
  context: 32
train:
  rows: 40000
  steps: 1500
  batch_size: 32
  warmup: 0.15 # With less, a network that starts at a rate of 0.5 never learns to use its attention.
validation:
  checks: 10
  samples: 8
search:
  trials: 8
  startup: 3
  first: 0.1
  low: 0.02 # Eight trials cannot cover five orders of magnitude.
  high: 0.5
  warmup: 0.7 # Dropout is behind for most of a training that it wins.
  shared: true
sweep:
  init_p: [0.01, 0.1, 0.5]
  kl.entropy_weight: [10, 30, 100, 1000] # Only the paper's objective has an entropy term.
