# nanoGPT's setting for Shakespeare on a GPU: 6 blocks of 384, and a context of 256 characters.
datasets: [shakespeare]
models: [gpt]
methods: [constant, none, none+scaled, fixed, grid, concrete, concrete-heldout]
seeds: 3
model:
  width: 384
  depth: 6
  heads: 6
  context: 256
train:
  steps: 5000
  batch_size: 64
  lr: 0.001
heldout:
  rows: 8
search:
  shared: true
