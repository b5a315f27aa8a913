"""Flavor, quota, placement and preemption as one plan, or the reason why there is none."""
