"""The forest: trees, node order and common ancestors."""
