import pytest
from playwright.sync_api import expect

from tools.harness.browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Fails its test on an exception, a second origin, or a console message that the test did not take."""
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    page.messages, page.urls = [], []
    page.on("console", lambda message: page.messages.append(message.text))
    page.on("pageerror", lambda error: page.messages.append(error.message))
    page.on("request", lambda request: page.urls.append(request.url))
    yield page
    page.unroute_all(behavior="ignoreErrors")
    page.close()
    assert page.messages == []
    assert len({url.split("/")[2] for url in page.urls}) == 1
