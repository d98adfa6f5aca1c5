import pytest

from tests.support.chat_page import ChatPage, chromium
from tests.support.page_mocks import MockModels
from tests.support.paths import DEMO_CHECKPOINT


@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def context(browser):
    """A fresh profile."""
    size = {"width": 1360, "height": 860}
    with browser.new_context(viewport=size, permissions=["clipboard-read", "clipboard-write"]) as profile:
        yield profile


@pytest.fixture
def open_tab(context, demo_server):
    """A script error, a policy violation or an outside request in any tab fails the test."""
    tabs = []

    def open_one(url=demo_server.url):
        tabs.append(ChatPage(context, url))
        return tabs[-1]

    yield open_one
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def tab(open_tab):
    return open_tab()


@pytest.fixture
def mock_models(context, demo_server):
    """For tests that must hold a model in the middle of loading."""
    return MockModels(context, demo_server)


@pytest.fixture
def two_models(serve, sluice):
    """The address of a server that offers "demo", which is loaded, and then "other", a copy of it that is not."""
    sluice.run("pack", DEMO_CHECKPOINT, "other")
    return serve("demo", "other", "--temperature", 0).url
