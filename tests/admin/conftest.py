import pytest
from playwright.sync_api import expect

from tests.admin.browser import chromium
from tests.admin.clusters import real_cluster
from tests.admin.support import Site

PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("admin"), "--allowed-host", "Rackwise.Example") as site:
        yield site


@pytest.fixture
def site(shared_site):
    """An empty cluster. Starting a server for each test would take most of the time."""
    shared_site.empty()
    return shared_site


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """`real_cluster()`. A test that changes it puts it back."""
    with Site(tmp_path_factory.mktemp("large")) as site:
        site.apply(*real_cluster())
        yield site


@pytest.fixture(scope="session")
def locked_site(tmp_path_factory):
    with Site.locked(tmp_path_factory.mktemp("locked")) as site:
        yield site


@pytest.fixture(params=["rest", "grpc"])
def front(request, site):
    return site.rest if request.param == "rest" else site.rpc


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens a page. Any console error, or request elsewhere, fails the test."""
    size, faults = {"width": 1440, "height": 900}, []
    # The tests' own authority is in no browser's store.
    context = browser.new_context(viewport=size, timezone_id="Asia/Tokyo", ignore_https_errors=True)
    context.set_default_timeout(PATIENCE_MS)

    def visit(site, path="/"):
        page, own = context.new_page(), (site.url, "data:")
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda call: call.url.startswith(own) or faults.append(call.url))
        page.goto(site.url + path)
        return page

    visit.faults = faults
    yield visit
    context.close()
    assert faults == []
