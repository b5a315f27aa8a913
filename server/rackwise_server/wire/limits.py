"""What one server takes. Each is above real use; docs/limits.md lists them."""

from ..model.objects import Kind

MESSAGE_BYTES = 64 << 20
EVENTS_IN_A_BATCH = 100_000
TEXT_LENGTH = 512
MESSAGE_LENGTH = 2000
"""Of a text for people to read. A longer one is cut."""
PATTERN_LENGTH = 1024
LABELS = 512
LIST_LENGTH = 1024
"""Of taints, tolerations, terms, requirements, patterns, aliases and the like."""
MEMBERS = 250_000
"""Of a HyperNode, of a requirement's values, and of a workload's reported seats."""
RESOURCES_IN_AN_OBJECT = 128
RESOURCE_KINDS = 256
QUOTAS_IN_A_QUEUE = 4096
RESOURCE_GROUPS = 64
TOPOLOGY_LEVELS = 16
HIGHEST_TIER = 64
SLICE_LAYERS = 8
POD_SETS = 256
POD_RULES = 64
DEVICES = 64
"""That may be shared, on one node."""
DEVICE_AMOUNT = 2**50
PODS_IN_A_GANG = 250_000
WORKLOADS_IN_A_PLAN = 1000
PODS_IN_A_PLAN = 1_000_000
SEARCH_STEPS = 100_000_000
EVICTION_COST = 1e9

OBJECTS = dict.fromkeys(Kind, 50_000) | {
    Kind.NODE: 250_000,
    Kind.POD: 2_500_000,
    Kind.WORKLOAD: 1_000_000,
    Kind.TOPOLOGY: 64,
    Kind.FLAVOR: 1024,
    Kind.RESERVATION: 1024,
}
BOOKINGS = 64
"""In one tree of queues."""

CALLS = 4096
"""Of every kind, open streams included."""
ANONYMOUS_WATCHES = 256
ANONYMOUS_CHECKS = 64
"""Calls to the health service without a token."""
PLANS_IN_FLIGHT = 64
WAITING_CALLS = 1024
"""For a revision."""
WAITING_BYTES = 256 << 20
WRITES_IN_FLIGHT = 1024
WRITE_BYTES_IN_FLIGHT = 256 << 20
WATCHERS = 256
DUMPS = 8
SOURCES = 256
REPLACE_BYTES = 1 << 30
"""Of all the replaces under way."""
OBSERVED_PREEMPTIONS = 1000
"""That are kept. Older ones count only in the totals."""
OBSERVED_VICTIMS = 10
PAGE_SIZE = 5000
USAGE_ROWS = 100_000
LISTED_IN_A_REPLY = 10_000
"""Of refused events, and of kept workloads. More are not listed, so that it can be sent."""
