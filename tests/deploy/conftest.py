"""Runs deploy/haproxy.cfg before two replicas, all on loopback."""

import csv
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from serving import PATIENCE, Server, wait_until

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
HAPROXY = shutil.which("haproxy") or "/usr/sbin/haproxy"


class Balancer(Server):
    """HAProxy, which is talked to as a server is. Only addresses, paths and the need for root are edited."""

    def __init__(self, folder, replicas):
        self.folder, self.replicas, self.processes = folder, replicas, []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = self.listener.getsockname()
        self.url = "http://{}:{}".format(*self.address)
        edits = {
            "user haproxy": "",
            "group haproxy": "",
            "/dev/log": "stderr format raw",
            "/run/haproxy": str(folder),
            "/etc/haproxy": str(DEPLOY),
            "maxconn 4096": "maxconn 256",
            "127.0.0.1:8000": f"fd@{self.listener.fileno()}",
            "127.0.0.1:8081": replicas["one"].url.removeprefix("http://"),
            "127.0.0.1:8082": replicas["two"].url.removeprefix("http://"),
        }
        config = (DEPLOY / "haproxy.cfg").read_text()
        for old, new in edits.items():
            assert old in config
            config = config.replace(old, new)
        (folder / "haproxy.cfg").write_text(config)
        self.launch()

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
            process.wait()
        self.listener.close()

    def launch(self, *flags):
        command = [HAPROXY, "-db", "-f", self.folder / "haproxy.cfg", *flags]
        self.processes.append(subprocess.Popen(command, pass_fds=[self.listener.fileno()]))
        assert self.get("/health").status == 200

    def reload(self):
        # In its first seconds a process waits for a predecessor's table, and would not hand on its own.
        wait_until(lambda: int(re.search(r"flags=(\w+)", self.command("show peers"))[1], 16) & 3 == 3)
        old = self.processes[-1]
        self.launch("-sf", str(old.pid))
        assert old.wait(PATIENCE) == 0

    def command(self, line):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.folder / "admin.sock"))
            connection.sendall(f"{line}\n".encode())
            return connection.makefile().read()

    def wait_for_status(self, replica, status):
        def statuses():
            return {
                row["svname"]: row["status"] for row in csv.DictReader(self.command("show stat").split("\n"))
            }

        wait_until(lambda: statuses()[replica] == status)


@pytest.fixture
def balancer(treadle, goldens, tmp_path_factory):
    flags = ("--model", goldens / "llama", "--threads", 1, "--context-size", 1_000_000, "--drain-delay", 4)
    with ExitStack() as stack:
        replicas = {}
        for name in ("one", "two"):
            replicas[name] = Server(treadle, *flags)
            stack.callback(replicas[name].process.communicate)
            stack.callback(replicas[name].process.kill)
        yield stack.enter_context(Balancer(tmp_path_factory.mktemp("haproxy"), replicas))
