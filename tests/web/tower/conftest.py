import pytest

from tests.support.web import chromium, link


# Playwright keeps an event loop running, which the async tests of other files could not share.
@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright.sync_api").expect.set_options(timeout=60_000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def window(browser):
    """Opens a link in a new browser profile.

    The test fails on a script error, a dialog or a request to another site.
    """
    contexts, faults = [], []

    def open_link(url, **options):
        contexts.append(context := browser.new_context(**options))
        context.set_default_timeout(90_000)
        opened, ours = context.new_page(), "/".join(url.split("/")[:3])
        opened.on("pageerror", faults.append)
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        opened.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        opened.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
        opened.goto(url)
        if "/sign-in" in opened.url:
            opened.get_by_role("button", name="Sign in").click()
            opened.wait_for_url("**/s/**")
        opened.root = opened.url.removesuffix("/")
        return opened

    yield open_link
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(shared_mesh, window):
    """The owner's inbox, on the shared service."""
    return window(link(shared_mesh))
