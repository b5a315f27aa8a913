"""The Kubernetes bridge. Internal: run it as `rackwise bridge`."""
