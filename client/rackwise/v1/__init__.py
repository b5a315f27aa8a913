"""The generated messages and stubs of the `rackwise.v1` API."""
