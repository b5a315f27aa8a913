"""Questions about a snapshot: explain, what-if, dry runs, problems. None changes state."""
