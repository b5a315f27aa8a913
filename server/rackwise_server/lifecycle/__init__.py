"""Admissions, holds and evictions: the only code that changes a decision."""
