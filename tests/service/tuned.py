"""`python tuned.py "{'WATCHERS': 2}" serve …`: the real command, capped, with other limits."""

import ast
import resource
import sys

from rackwise_server.model.objects import Kind
from rackwise_server.wire import limits

MEMORY_CAP = 2 << 30

if __name__ == "__main__":
    # Here, since a `preexec_fn` would run gRPC's fork handlers in the test's process.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    constants = ast.literal_eval(sys.argv.pop(1))
    # First, since modules read some of them as they are imported.
    for name in constants.keys() & vars(limits):
        setattr(limits, name, constants.pop(name))
    for name in constants.keys() & Kind.__members__:
        limits.OBJECTS[Kind[name]] = constants.pop(name)

    from rackwise_server.cli import main
    from rackwise_server.service import history, replica

    for name, value in constants.items():
        [module] = (module for module in (history, replica) if hasattr(module, name))
        setattr(module, name, value)
    main()
