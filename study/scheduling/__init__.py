"""Carries out a plan: the scheduler, its jobs, and the local or Dask workers that run them.

A job trains a stack of networks or evaluates some, and returns records. Only the driver, the
process that the user started, writes those to the study folder.
"""
