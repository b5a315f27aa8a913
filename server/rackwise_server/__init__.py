"""The Rackwise server. Internal: nothing in this package is a public API."""
