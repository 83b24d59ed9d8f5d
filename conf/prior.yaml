# The effect of the prior's length scale, and of the relaxation's temperature.
datasets: [digits, friedman-2k]
methods: [constant, none+scaled, concrete, concrete-heldout]
seeds: 5
sweep:
  length_scale: [0.01, 0.1, 0.5, 2, 5]
  temperature: [0.03, 0.1, 0.3, 0.67] # It does not reach the held-out rule's Gaussian noise.
