"""`python tuned.py "{'WATCHERS': 2}" serve …`: the real command, with other limits."""

import ast
import sys

from rackwise_server.model.objects import Kind
from rackwise_server.wire import limits

if __name__ == "__main__":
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
