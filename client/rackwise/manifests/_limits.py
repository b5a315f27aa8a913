"""Bounds on input. docs/files.md lists them."""

FILE_BYTES = 2 * 1024**3
NESTING = 100
# Aliases may add this many characters, and this many more for each character of the file.
ALIAS_CHARACTERS = 10_000_000
ALIAS_RATIO = 100
# All the host lists of one topology.conf together.
HOSTS = 1_000_000
# The independent pods of one Deployment, or the groups of one LeaderWorkerSet.
WORKLOADS_OF_AN_OBJECT = 10_000
INCLUDE_DEPTH = 8
INCLUDED_FILES = 10_000
NAME_CHARACTERS = 253
# The longest label key that Kubernetes allows.
COPIED_CHARACTERS = 317
# Each is a resource, of which the service takes 256.
DEVICE_SELECTORS = 64
# The GPUs that may be shared on one node.
DEVICES = 64
SELECTOR_CHARACTERS = 10 * 1024
ASSIGNMENT_LEVELS = 16
QUANTITY_CHARACTERS = 64
QUANTITY_EXPONENT = 100
# The longest time limit that the service takes: 100 years.
DURATION_SECONDS = 100 * 365 * 86400

INT32 = 2**31 - 1
INT64 = 2**63 - 1
