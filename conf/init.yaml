# Tests the paper's claim that the converged rates do not depend on where they start.
datasets: [friedman-2k, digits, shapes]
methods: [constant, none+scaled, concrete, concrete-heldout]
seeds: 5
model:
  hidden: [128, 128]
sweep:
  init_p: [0.01, 0.1, 0.3, 0.7, random]
per_dataset:
  shapes:
    seeds: 2
    kl: {count: elements}
    model: {masks: element}
    train: {steps: 300, lr: 0.01}
    validation: {checks: 10}
