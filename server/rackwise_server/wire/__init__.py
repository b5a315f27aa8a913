"""Protobuf to and from the model, with validation."""
