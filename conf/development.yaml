# The bundled and generated tables on which the defaults were chosen. Downloads nothing.
datasets:
  [diabetes, breast-cancer, growth-300, friedman-500, terraces-1k, friedman-2k, bands-2k,
   arm-8k, friedman-10k, terraces-40k]
methods: [constant, none, none+scaled, search, concrete, concrete-heldout]
seeds: 10
sweep:
  refit: [true]
per_dataset:
  arm-8k: {seeds: 5}
  friedman-10k: {seeds: 5}
  terraces-40k: {seeds: 5}
