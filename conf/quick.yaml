# Every main method on bundled data, with three starting rates on two tables. Downloads nothing.
datasets: [friedman-10k, diabetes, digits, shapes]
methods: [constant, linear, none, none+scaled, none-slow+scaled, fixed, search, concrete, concrete-heldout]
seeds: 5
search:
  trials: 10
train:
  steps: 1500
sweep:
  init_p: [0.01, 0.1, 0.5]
per_dataset:
  friedman-10k: # A wide network on few rows with many irrelevant columns, where dropout matters.
    seeds: 10
    model: {hidden: [128, 128]}
    train: {rows: 150, steps: 1000}
    validation: {rows: 200}
    test: {samples: 30}
    sweep: null
  shapes: # A convolutional step costs a hundred times an MLP's.
    seeds: 2
    train: {steps: 100, lr: 0.01, device: cpu} # Too small for a GPU to beat all the cores.
    validation: {checks: 5}
    search: {trials: 4, startup: 2, shared: true}
    sweep: null
