"""Callbacks that run a `RateOptimizer` inside another framework's training loop."""
