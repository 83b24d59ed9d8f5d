# A wider MLP on MNIST. For Fashion-MNIST, add datasets=fashion-mnist.
datasets: [mnist]
methods: [constant, none, none+scaled, none-slow+scaled, fixed, search, concrete, concrete-heldout]
seeds: 3
length_scale: 2
model:
  hidden: [192, 192]
train:
  steps: 6000 # 15 epochs.
  lr: 0.003
validation:
  checks: 10
  rows: 2000
test:
  samples: 20
search:
  trials: 12
  shared: true # The split is fixed.
