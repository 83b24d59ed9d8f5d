# The MLP of few-rows.yaml against every rival and control, under noise, blur and low contrast.
datasets: [fashion-mnist]
methods:
  [constant, linear, boosting, none, none+scaled, none+conformal, none+laplace, ensemble, annealed,
   heldout-fixed, grid, search, search-gp, concrete, concrete-heldout, concrete-heldout+conformal]
seeds: 5
shift: [noise, blur, contrast]
model:
  hidden: [256, 256]
train:
  rows: 2000
  steps: 2000
  lr: auto
test:
  samples: 20
search:
  trials: 12
