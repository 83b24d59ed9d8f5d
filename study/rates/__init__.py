"""Learns dropout rates in any training loop. This package imports only torch.

Start with `RateOptimizer` in `optimizer.py`. This file imports nothing, since a study's planning
reads `schedules.py` and must not load torch.
"""
