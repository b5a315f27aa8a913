"""Changes in, the next Snapshot out."""
