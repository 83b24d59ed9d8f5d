# A dropout head on frozen DINOv2 features of CamVid at 480 x 360. Needs the extra `pretrained`.
datasets: [camvid]
models: [pretrained-head]
methods: [constant, none, none+scaled, fixed, search, concrete, concrete-heldout]
seeds: 3
length_scale: 5
images:
  crop: 120
train:
  lr: 0.01
  steps: 1600
  batch_size: 12
validation:
  checks: 5
  samples: 2
  rows: 16
search:
  trials: 8
  startup: 3
  shared: true
