"""The test project behind a real WSGI or ASGI server, on loopback."""

import socket

from tests.support.postgres import free_port
from tests.support.waiting import eventually

LOGIN = ("root", "secret")
COMMANDS = {
    "wsgi": "gunicorn --no-control-socket --threads 4 --bind 127.0.0.1:{port} "
    "django.core.wsgi:get_wsgi_application()",
    "asgi": "uvicorn --factory --port {port} django.core.asgi:get_asgi_application",
}


def serve(start_python, protocol, module, **env):
    """Give the API's address once the server, which imports `module`, is listening."""
    port = free_port()
    env |= {"DJANGO_SETTINGS_MODULE": "tests.api.site_settings", "TEST_WORKFLOW_MODULES": module}
    server = start_python("-m", *COMMANDS[protocol].format(port=port).split(), env=env)

    def is_listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(is_listening, 60)
    return f"http://127.0.0.1:{port}/api/workflows"
