# The paper's setting: FC-DenseNet103 from scratch on CamVid. Needs a GPU; try --dry-run first.
datasets: [camvid]
models: [densenet103]
methods: [constant, none, none+scaled, fixed, search, concrete, concrete-heldout]
seeds: 3
metric: miou
length_scale: 110 # A penalty of 0.0001 |W|² over CamVid's 61 million labelled pixels.
kl:
  count: elements
model:
  masks: element
  statistics: batch
images:
  crop: 224
  full_frames: 0.08
train:
  steps: 100000 # 750 epochs on crops, and then whole frames.
  batch_size: 3
  optimiser: rmsprop
  lr: 0.001
  rate_lr: 0.05
  schedule: exponential
  decay: 0.995
  decay_steps: 123 # An epoch.
  warmup: 0
  clip: null
  save_minutes: 1
validation:
  rows: 101
test:
  samples: 50
search:
  trials: 8
  startup: 3
  shared: true
sweep:
  init_p: [0.1, 0.5]
