# A small DenseNet and SegNet from scratch on CamVid, at a fifth of its width. Runs on a CPU.
datasets: [camvid]
models: [densenet-small, segnet]
methods: [constant, none, none+scaled, fixed, search, concrete, concrete-heldout]
seeds: 3
length_scale: 16 # A weight decay of 1e-4 at this size.
model:
  width: 16
images:
  size: [96, 72]
  crop: 64
train:
  lr: 0.01
  steps: 2400
  batch_size: 4
validation:
  checks: 6
  samples: 2
search:
  trials: 8
  startup: 3
  shared: true
