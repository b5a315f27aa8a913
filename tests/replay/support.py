import json
from pathlib import Path

from click.testing import CliRunner

from rackwise_server.cli import main

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def simulate(trace, *flags):
    """`trace` is a path, or the text or bytes of standard input."""
    path, data = (trace, None) if isinstance(trace, Path) else ("-", trace)
    return CliRunner().invoke(main, ["--debug", "simulate", str(path), *map(str, flags)], data)


def results(trace, *flags):
    done = simulate(trace, *flags, "-o", "json")
    assert done.exit_code == 0, done.stderr or repr(done.exception)
    return json.loads(done.stdout)["results"]


def refusal(trace, *flags):
    path, data = (trace, None) if isinstance(trace, Path) else ("-", trace)
    done = CliRunner().invoke(main, ["simulate", str(path), *map(str, flags)], data)
    assert (done.exit_code, done.stdout) == (2, ""), done.stderr
    return done.stderr
