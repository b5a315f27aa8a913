"""Flavor, quota, placement and preemption as one decision; the commit check; the cycle."""
