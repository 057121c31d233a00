import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import connection

from shop.samples import keep_busy, place_sample_orders

HOST = "127.0.0.1"
USERNAME = "demo"
SECONDS_BETWEEN_ORDERS = 4
BANNER = """
  Admin:     http://{address}/admin/django_workflows/workflowinstance/overview/
  Username:  {username}
  Password:  {password}

  New orders keep arriving. Open a waiting one and send it its event, or give the grinder some
  stock under Shop > Products and retry the order that failed for want of it.
  Ctrl-C stops the site and the runner.
"""


class Command(BaseCommand):
    help = "Migrate, place some orders, and run the site and a runner until Ctrl-C."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="Default: %(default)s.")

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        require_free(port)
        call_command("migrate", verbosity=0)
        password = reset_login()
        place_sample_orders()
        connection.close()

        for signum in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(signum, signal.default_int_handler)
        address = f"{HOST}:{port}"
        with (
            suppress(KeyboardInterrupt),
            running("run_workflows") as runner,
            running("runserver", "--noreload", address) as site,
        ):
            watch(runner, site, until=lambda: is_listening(port))
            self.stdout.write(BANNER.format(address=address, username=USERNAME, password=password))
            self.stdout.flush()
            for _ in keep_busy():
                watch(runner, site, until=after(SECONDS_BETWEEN_ORDERS))


def after(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() >= deadline


def watch(*processes: subprocess.Popen[bytes], until: Callable[[], bool]) -> None:
    while not until():
        if any(process.poll() is not None for process in processes):
            raise CommandError("The site or the runner stopped; its output is above.")
        time.sleep(0.2)


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise CommandError(
            f"Cannot listen on {HOST}:{port}: {error}. "
            "Choose another port with --port, or with `make demo PORT=8001`."
        ) from error


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def reset_login() -> str:
    password = secrets.token_hex(8)
    user, _ = User.objects.get_or_create(
        username=USERNAME, defaults={"is_staff": True, "is_superuser": True}
    )
    user.set_password(password)
    user.save()
    return password


@contextmanager
def running(*command: str) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen([sys.executable, settings.BASE_DIR / "manage.py", *command])
    try:
        yield process
    finally:
        process.terminate()
        process.wait()
