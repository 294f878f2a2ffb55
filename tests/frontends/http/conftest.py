import contextlib

import openai
import pytest
from playwright.sync_api import expect, sync_playwright

from kogd.frontends.http.limits import Limits
from tests.daemon.harness import PATIENCE_S
from tests.frontends.http.scripted import Server


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with contextlib.closing(Server(tmp_path_factory.mktemp("http"), Limits(request_burst=10**6))) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """With no keys, and the default script."""
    shared_server.service.reset()
    return shared_server


@pytest.fixture(scope="session")
def api(shared_server):
    with openai.OpenAI(base_url=f"{shared_server.url}/v1", api_key="anything", max_retries=0) as client:
        yield client


@pytest.fixture
def own_server(tmp_path):
    """Starts a server whose keys, limits and host names are the test's own."""
    with contextlib.ExitStack() as stack:
        yield lambda hosts=(), **limits: stack.enter_context(
            contextlib.closing(Server(tmp_path, Limits(**limits), hosts))
        )


@pytest.fixture(scope="module")  # Playwright's loop would be in the way of other modules' `asyncio.run`
def browser(require_program):
    only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        expect.set_options(timeout=PATIENCE_S * 1000)
        yield playwright.chromium.launch(executable_path=require_program("chromium"), args=only_loopback)


@pytest.fixture
def page(browser):
    """Fails the test if the page throws, breaks its content policy, or asks another host for anything."""
    faults = []
    with browser.new_page() as page:
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []
