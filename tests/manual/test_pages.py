"""The manual's links resolve, and its sessions print what they show."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.cli.support import EXAMPLES, Rackwise
from tests.servers import Server

ROOT = EXAMPLES.parent
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "client" / "README.md", EXAMPLES / "README.md", *DOCS]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def links(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in inline(page))
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    found = tokens(page)
    titles = (title.content for tag, title in pairwise(found) if tag.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def blocks(page, language):
    return [token.content for token in tokens(page) if token.info == language]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_anchor_and_path_resolves(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []
    code = (token.content for token in inline(page) if token.type == "code_inline")
    in_repository = re.compile(
        r"(tests|docs|docker|examples|loadtest|proto|server|client)/[\w./-]*"
    )
    assert [
        path for path in filter(in_repository.fullmatch, code) if not (ROOT / path).exists()
    ] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(DOCS) - linked == set()


def steady(text):
    """The text without what depends on the clock, or on the width of a column."""
    text = re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", "TIME", text)
    text = re.sub(r"\bin (\d+)h\d+m", lambda left: f"in {int(left[1]) + 1}h", text)
    return "".join(" ".join(line.split()) + "\n" for line in text.splitlines())


def pattern(shown):
    """A `…` stands for part of a line or, alone, for whole lines."""
    lines = steady(shown).splitlines(keepends=True)
    return "".join(
        r"(.*\n)+" if line == "…\n" else ".+".join(map(re.escape, line.split("…")))
        for line in lines
    )


def follow(page, rackwise):
    sessions = "".join(blocks(page, "console"))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", sessions, re.M)
    assert steps
    for command, shown in steps:
        command, _, file = command.partition(" > ")
        program, *words = shlex.split(command, comments=True)
        assert program == "rackwise"
        printed = rackwise(*words).stdout
        if file:
            Path(file).write_text(printed)
        else:
            assert re.fullmatch(pattern(shown), steady(printed)), f"{command}\n{printed}"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "examples"))
    with Server(tmp_path) as server:
        monkeypatch.setenv("RACKWISE_SERVER", server.address)
        yield server


def test_the_recipes_print_what_they_show(server):
    page, rackwise = ROOT / "docs" / "recipes.md", Rackwise()
    rackwise("demo", "--server", server.address)
    for name in ("research/distill", "research/scaling-study"):
        Rackwise("--server", server.address).until(name, "holding")
    mentioned = re.findall(r"`rackwise ([^`]+)`", page.read_text())
    assert mentioned
    for command in mentioned:
        rackwise(*command.split())
    follow(page, rackwise)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.stem != "recipes" and blocks(p, "console")], ids=name_of
)
def test_the_sessions_on_files_print_what_they_show(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.delenv("RACKWISE_SERVER", raising=False)
    follow(page, Rackwise())


def test_the_json_of_a_plan_is_as_shown():
    files = ("-f", EXAMPLES / "cluster.yaml", "-f", EXAMPLES / "job-fits.yaml")
    (shown,) = blocks(ROOT / "docs" / "commands.md", "json")
    assert Rackwise().json("plan", *files) == json.loads(shown)


def test_the_clients_first_program_prints_what_it_says(server):
    program = blocks(ROOT / "docs" / "client.md", "python")[0]
    command = [sys.executable, "-c", program.replace("localhost:7070", server.address)]
    assert subprocess.check_output(command, text=True) == program.rpartition("# ")[2]
