"""The queue tree: what is used, borrowed and fair."""
