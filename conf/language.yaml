# A small GPT on 40,000 characters of Shakespeare, which it overfits on a CPU.
datasets: [shakespeare]
models: [gpt]
methods: [constant, none, none+scaled, search, concrete, concrete-heldout]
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
search:
  trials: 8
  startup: 3
  shared: true
sweep:
  init_p: [0.01, 0.1, 0.5]
