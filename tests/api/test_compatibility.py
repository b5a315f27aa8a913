"""The protos may grow, but nothing in proto/released.binpb may break. `make proto` renews it."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.programs import require

PROTO = Path(__file__).parents[2] / "proto"


def breaking(new, old):
    command = [require("buf"), "breaking", new, "--against", old]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 100), done.stderr
    return done.stdout


def test_nothing_released_is_broken():
    assert breaking(PROTO, PROTO / "released.binpb") == ""


def test_all_that_there_is_counts_as_released():
    assert breaking(PROTO / "released.binpb", PROTO) == "", "run `make proto`"


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        pytest.param("rackwise/v1/objects.proto", "bool cordoned = 8;", "", id="field removed"),
        pytest.param("rackwise/v1/objects.proto", "bool not_ready", "bool ready", id="renamed"),
        pytest.param("rackwise/v1/scheduler.proto", "rpc Apply(", "rpc Put(", id="call renamed"),
        pytest.param(
            "rackwise_server/wire/records.proto", "int64 cursor", "bool cursor", id="store"
        ),
    ],
)
def test_a_breaking_change_is_caught(tmp_path, file, old, new):
    copy = shutil.copytree(PROTO, tmp_path / "proto")
    (copy / file).write_text((copy / file).read_text().replace(old, new))
    assert old.split()[1].strip("(") in breaking(copy, PROTO / "released.binpb")
