# The nine UCI regression sets on their published splits and on gap splits, with rivals and controls.
datasets: [boston, concrete, energy, kin8nm, naval, power, protein, wine, yacht]
methods:
  [constant, linear, boosting, none, none+scaled, none-slow+scaled, none+conformal, none+laplace,
   ensemble, fixed, annealed, heldout-fixed, grid, search, search-layerwise, concrete,
   concrete-heldout, concrete-heldout+conformal]
seeds: 20
shift: [gap]
sweep:
  init_p: [0.01, 0.1, 0.5]
  refit: [true] # The published protocol.
per_dataset:
  protein: {seeds: 5} # It has five published splits.
