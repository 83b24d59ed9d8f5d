# The paper's setting: FC-DenseNet103 from scratch on CamVid. Needs a GPU; try --dry-run first.
datasets: [camvid]
models: [densenet103]
methods: [constant, none, none+scaled, fixed, search, concrete, concrete-heldout]
seeds: 3
length_scale: 80 # A weight decay of 1e-4 over CamVid's 61 million labelled pixels.
images:
  crop: 224
  full_frames: 0.1
train:
  steps: 60000
  batch_size: 3
  lr: 0.001
  rate_lr: 0.05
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
