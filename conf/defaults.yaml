# The default settings of every study. docs/config.md explains each key.
experiment: null
datasets: [diabetes, digits]
data: null
models: [mlp, cnn, densenet-small, gpt]
methods: [constant, none, none+scaled, none-slow+scaled, fixed, search, concrete, concrete-heldout]
seeds: 5
budget: null
keep_models: all
sweep: null
per_dataset: null

init_p: 0.1
temperature: 0.1
length_scale: 1.0
kl_weight: 1.0
likelihood: auto
refit: false
metric: nll
inference: mc
tune: null
shift: []

kl:
  count: channels
  entropy_weight: auto
model:
  hidden: auto
  frequencies: auto
  input_clip: 3.0
  activation: silu
  noise: heteroscedastic
  grid_floor: true
  width: 64
  depth: 4
  heads: 4
  context: 64
  masks: channel
  dropped: outputs
  statistics: running
  detail: 0
convert:
  include: []
  exclude: []
  where: auto
  tie: auto
  leftovers: learned
pretrained:
  lr_share: 0.01
  tokens: null
images:
  size: null
  crop: null
  full_frames: 0.0
  flip: auto
  zoom: 1.0
  brightness: 1.0
backbone:
  source: facebook/dinov2-small
  cell: 15
  blocks: [-4, -1]
train:
  steps: auto
  batch_size: auto
  rows: null
  optimiser: adam
  lr: 0.005
  rate_lr: 0.1
  schedule: cosine
  decay: 0.995
  decay_steps: 100
  warmup: 0.02
  clip: 1.0
  beta: 0.5
  balance: null
  stack: 20
  compiled: true
  precision: mixed
  save_minutes: 3.0
  device: auto
validation:
  checks: 20
  tolerance: auto
  samples: auto
  rows: auto
  calibration: auto
  dropout_off: false
test:
  samples: auto

fixed:
  p: 0.2
late:
  start: 0.2
grid:
  rates: [0.0, 0.05, 0.1, 0.25, 0.5]
search:
  trials: 20
  prune: true
  warmup: 0.3
  startup: 5
  low: 0.0
  high: 0.9
  first: 0.2
  shared: false
heldout:
  every: 4
  rows: auto
  samples: auto
  low: 0.0
  high: 0.9
  prior_weight: 0.025
  shrinkage: 0.008
  retrain: auto
ensemble:
  size: 5
agent:
  episodes: 8
  transitions: null
  horizon: 24
  candidates: 32
  particles: 2
  probes: 500
