"""The names under which devices are counted."""

DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
"""Then a class. Kubernetes gives it this name too."""
SELECTED_DEVICES = "devices.rackwise/"
"""Then a class, and in brackets a claim's selectors."""
CLAIMED_DEVICES = (DEVICE_CLASS, SELECTED_DEVICES)
"""A ClusterQueue that does not cover them lets them pass."""
