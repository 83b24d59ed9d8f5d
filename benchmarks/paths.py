"""Where the benchmarks find the checkout, and keep their results and figures."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
RUN_STUDY = ROOT / "run_study.py"
FIGURES = ROOT / "docs" / "figures"
RESULTS = ROOT / "docs" / "results"
REGRET_RESULTS = RESULTS / "regret"
DEPLOYMENT_RESULTS = RESULTS / "deployment"
