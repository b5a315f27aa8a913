"""Questions about a snapshot: explain, what-if, dry runs and problems. Nothing here changes state."""
