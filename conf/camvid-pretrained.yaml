# A dropout head on frozen DINOv2 features of CamVid at 480 x 360. Needs the extra `pretrained`.
datasets: [camvid]
models: [pretrained-head]
methods: [none, fixed, search, concrete, concrete-heldout]
seeds: 3
length_scale: 80 # A weight decay of 1e-4 over CamVid's 61 million labelled pixels.
images:
  crop: 180
train:
  steps: 800
  batch_size: 6
validation:
  checks: 5
  samples: 2
  rows: 16
search:
  trials: 8
  startup: 3
  shared: true
