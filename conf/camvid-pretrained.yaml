# A dropout head on frozen DINOv2 features of CamVid at 480 x 360. Needs the extra `pretrained`.
datasets: [camvid]
models: [pretrained-head]
methods: [constant, none, none+scaled, fixed, grid, concrete, concrete-heldout]
seeds: 3
length_scale: 5
kl:
  count: elements
model:
  masks: element
  detail: 16
images:
  crop: 120
train:
  optimiser: muon
  steps: 1600
  batch_size: 12
  balance: 1.1
validation:
  checks: 5
grid:
  rates: [0.0, 0.05, 0.1, 0.2, 0.4] # Two trainings are shared with `none` and `fixed`.
search:
  shared: true
