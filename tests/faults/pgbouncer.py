"""PgBouncer in transaction mode, in front of a throwaway cluster."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.postgres import free_port
from tests.support.waiting import eventually


@contextmanager
def pgbouncer(cluster, connections):
    """Gives its port."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if program is None:
        pytest.skip("PgBouncer is not installed")
    port = free_port()
    users, configuration = cluster.directory / "users.txt", cluster.directory / "pgbouncer.ini"
    users.write_text(f'"{cluster.user}" "{cluster.password}"\n')
    configuration.write_text(
        f"[databases]\n* = host={cluster.host} port={cluster.port}\n"
        f"[pgbouncer]\nlisten_addr = {cluster.host}\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\n"
        f"pool_mode = transaction\ndefault_pool_size = {connections}\nserver_round_robin = 1\n"
    )
    # It refuses to run as root.
    account = ["--user=nobody"] if os.geteuid() == 0 else []

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex((cluster.host, port)) == 0

    with subprocess.Popen([program, "--quiet", *account, configuration]) as process:
        try:
            eventually(is_listening, message="PgBouncer was not listening")
            yield port
        finally:
            process.kill()
