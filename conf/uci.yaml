# The nine UCI regression sets on their published splits, with every method.
datasets: [boston, concrete, energy, kin8nm, naval, power, protein, wine, yacht]
methods: [none, fixed, search, search-layerwise, concrete, concrete-heldout, ensemble]
seeds: 20
sweep:
  init_p: [0.01, 0.1, 0.5]
  refit: [true] # The published protocol.
per_dataset:
  protein: {seeds: 5} # It has five published splits.
