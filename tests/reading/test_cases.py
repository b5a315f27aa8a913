"""Each case under cases/ gets its right answer from the command."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from rackwise_server.cli import main

CASES = sorted((Path(__file__).parent / "cases").iterdir())


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(folder, monkeypatch):
    case = json.loads((folder / "expect.json").read_text())
    monkeypatch.chdir(folder)
    result = CliRunner().invoke(main, case["args"], catch_exceptions=False)
    out = json.loads(result.stdout) if result.stdout.startswith("{") else None
    seen = {"out": out, "text": result.output, "code": result.exit_code}
    assert eval(case["check"], seen), f"{case['right']}\n{result.output}"
