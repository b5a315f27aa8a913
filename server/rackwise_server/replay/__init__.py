"""Runs a trace of jobs through the scheduler on a virtual clock, and measures the outcome."""
