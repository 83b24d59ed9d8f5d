# Fine-tunes a small sentence encoder on 2,000 of banking77's questions.
datasets: [banking77]
models: [hf:sentence-transformers/all-MiniLM-L6-v2]
methods: [constant, none, none+scaled, fixed, grid, concrete, concrete-heldout]
seeds: 3
keep_models: 1 # Each saved model takes 90 MB.
train:
  rows: 2000
  steps: 400
  lr: 0.003
pretrained:
  lr_share: 0.033
validation:
  checks: 4
  rows: 500
  samples: 4
test:
  samples: 10
fixed:
  p: 0.1 # The rate that the model was pretrained with.
grid:
  rates: [0.0, 0.05, 0.1, 0.2, 0.3]
search:
  shared: true
