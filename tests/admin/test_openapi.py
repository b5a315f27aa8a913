"""schemathesis holds the server to its own spec. RACKWISE_TEST_EXAMPLES makes the run longer."""

import os
import subprocess
import sys
from pathlib import Path

from tests.admin.clusters import gang, hardware, queue, running

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
# So that the routes that look something up are also seen to succeed.
CONFIG = """
[[operations]]
include-path = "/v1/explain"
parameters = { workload = "high" }
[[operations]]
include-path = "/v1/workload"
parameters = { name = "low" }
"""


def test_no_reply_is_a_server_error_or_departs_from_the_spec(site, tmp_path):
    site.apply(*hardware(1, 1, 2), queue("team", 99), running("low", "a1-1", queue="team"))
    site.apply(gang("high", 2, queue="team", priority=9))
    site.until("high", "holding")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{site.url}/openapi.json"),
        *("--checks", ",".join(CHECKS), "--phases", "examples,fuzzing", "--seed", "1"),
        *("--max-examples", os.environ.get("RACKWISE_TEST_EXAMPLES", "10")),
        *("--suppress-health-check", "all", "--request-timeout", "120", "--no-color"),
    ]
    environment = {**os.environ, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert f"Tested: {len(site.get('/openapi.json')['paths'])}" in run.stdout
