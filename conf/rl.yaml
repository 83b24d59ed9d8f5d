# A model-based agent on Pendulum, with learned and with fixed rates. Needs the extra `rl`.
datasets: [pendulum]
methods: [fixed, concrete, concrete-heldout]
seeds: 3
length_scale: 0.1
fixed:
  p: 0.05
model:
  hidden: [64, 64]
train:
  steps: 2000
validation:
  checks: 5
test:
  samples: 20
