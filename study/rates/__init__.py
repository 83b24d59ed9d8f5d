"""Learns dropout rates in any training loop. This package imports only torch.

`RateOptimizer` in `optimizer.py` is the entrance. This file stays empty, since planning reads
`schedules.py` and must not load torch.
"""
