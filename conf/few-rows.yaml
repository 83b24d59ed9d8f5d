# A wide MLP on 2,000 rows of Fashion-MNIST: rates learned from three starting values,
# against fixed rates.
datasets: [fashion-mnist]
methods: [constant, none, none+scaled, fixed, concrete-heldout]
seeds: 3
model:
  hidden: [256, 256]
train:
  rows: 2000
  steps: 2000
test:
  samples: 20
sweep:
  init_p: [0.01, 0.1, 0.5]
  fixed.p: [0.1, 0.2, 0.3, 0.4, 0.5]
