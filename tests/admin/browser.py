"""Fixtures: Chromium, and a real server with a strict Content-Security-Policy."""

from pathlib import Path

import pytest
from django.conf import settings
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.db import connections
from django.http import HttpResponse
from django.test import modify_settings
from django.test.testcases import LiveServerThread
from playwright.sync_api import expect, sync_playwright

CHROMIUM = Path("/usr/bin/chromium")
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'"
)


def strict_policy(get_response):
    def middleware(request):
        is_icon = request.path == "/favicon.ico"
        response = HttpResponse(status=204) if is_icon else get_response(request)
        response["Content-Security-Policy"] = POLICY
        return response

    return middleware


@pytest.fixture(scope="module")
def server(django_db_setup):
    additions = {"MIDDLEWARE": f"{__name__}.strict_policy", "ALLOWED_HOSTS": "127.0.0.1"}
    with modify_settings(**{name: {"prepend": value} for name, value in additions.items()}):
        thread = LiveServerThread("127.0.0.1", StaticFilesHandler)
        thread.daemon = True
        thread.start()
        thread.is_ready.wait()
        yield f"http://127.0.0.1:{thread.port}"
        thread.terminate()


@pytest.fixture(scope="module")
def chromium(django_db_setup):
    """For one module only: Playwright keeps an event loop running on this thread."""
    if not CHROMIUM.exists():
        pytest.skip(f"Chromium is not installed at {CHROMIUM}")
    expect.set_options(timeout=30_000)
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        yield playwright.chromium.launch(executable_path=CHROMIUM)
        # Beside an event loop, Django opens connections apart from the thread's usual ones.
        connections.close_all()


@pytest.fixture
def complaints():
    """What the browser's console has complained of. It must be empty at the end."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def visit(chromium, server, transactional_db, complaints):
    """Open an address as the user that a test client is logged in as."""
    context = chromium.new_context(base_url=server)

    def note(message):
        if message.type in ("error", "warning"):
            complaints.append(message.text)

    def visit(client, address):
        name = settings.SESSION_COOKIE_NAME
        context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": server}])
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.goto(address)
        return page

    yield visit
    context.close()
