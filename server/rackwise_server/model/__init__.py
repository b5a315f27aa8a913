"""Frozen types and reason codes."""
