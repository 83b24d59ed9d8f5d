# Every main method on bundled data, with three starting rates. Needs no network.
datasets: [diabetes, digits]
methods: [none, fixed, search, concrete, concrete-heldout]
seeds: 5
search:
  trials: 10
train:
  steps: 1500
sweep:
  init_p: [0.01, 0.1, 0.5]
