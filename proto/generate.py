"""Generates the Python code for the API: `python proto/generate.py [OUTPUT]`."""

import os
import sys
from importlib import resources
from pathlib import Path

from grpc_tools import protoc

PROTO = Path(__file__).resolve().parent


def generate(output: Path) -> None:
    # protoc finds the typing plugins on the PATH.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    api = PROTO / "rackwise" / "v1"
    common = ["protoc", f"-I{PROTO}", f"-I{resources.files('grpc_tools') / '_proto'}"]
    messages = [f"--python_out={output}", f"--mypy_out=quiet:{output}"]
    service = [f"--grpc_python_out={output}", f"--mypy_grpc_out=quiet:{output}"]
    for arguments in (
        [*messages, *map(str, sorted(api.glob("*.proto")))],
        [*service, str(api / "scheduler.proto")],
    ):
        if protoc.main([*common, *arguments]):
            sys.exit("protoc failed")


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else PROTO.parent / "client")
