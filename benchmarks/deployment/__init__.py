"""Measures how well the deployed model predicts rows that the whole study has not seen.

docs/deploying.md describes the benchmark. Run it with `python -m benchmarks.deployment`.
"""
