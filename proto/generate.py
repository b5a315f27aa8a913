"""Generates the Python code for the protos: `python proto/generate.py [ROOT]`."""

import os
import sys
from importlib import resources
from pathlib import Path

from grpc_tools import protoc

PROTO = Path(__file__).resolve().parent


def generate(root: Path) -> None:
    """Writes into `root`/client and `root`/server."""
    # protoc finds the typing plugins on the PATH.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    includes = [f"-I{PROTO}", f"-I{resources.files('grpc_tools') / '_proto'}"]
    for folder, pattern, plugins in (
        ("client", "rackwise/v1/*.proto", ("python", "mypy")),
        ("client", "rackwise/v1/scheduler.proto", ("grpc_python", "mypy_grpc")),
        ("server", "rackwise_server/wire/*.proto", ("python", "mypy")),
    ):
        (root / folder).mkdir(exist_ok=True)
        code, types = plugins
        outputs = [f"--{code}_out={root / folder}", f"--{types}_out=quiet:{root / folder}"]
        if protoc.main(["protoc", *includes, *outputs, *map(str, sorted(PROTO.glob(pattern)))]):
            sys.exit("protoc failed")


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else PROTO.parent)
