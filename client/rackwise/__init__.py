"""The Rackwise client."""
