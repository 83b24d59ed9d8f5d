"""Run a study: `python run_study.py`, or `python run_study.py --help` for more."""

from study.cli import main

if __name__ == "__main__":
    main()
