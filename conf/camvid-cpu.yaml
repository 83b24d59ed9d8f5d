# A dense network from scratch on CamVid at 480 x 360, sized for a CPU.
datasets: [camvid]
models: [densenet-dilated]
methods: [constant, none, none+scaled, fixed, grid, concrete, concrete-heldout]
seeds: 3
init_p: 0.05
length_scale: 40 # A penalty of 0.000013 |W|² over CamVid's 61 million labelled pixels.
kl:
  count: elements
model:
  masks: element
images:
  crop: 192
  zoom: 1.4
  brightness: 1.6
train:
  optimiser: muon
  steps: 10000
  batch_size: 6
  balance: 1.1
validation:
  checks: 10
  tolerance: 0 # As in the trainings of docs/results/camvid-cpu, so that new ones compare.
  samples: 6
grid:
  rates: [0.0, 0.05, 0.1, 0.2, 0.4, 0.6] # Two trainings are shared with `none` and `fixed`.
search:
  shared: true
