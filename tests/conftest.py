import http.server
import socket
import sys
import threading
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import settings
from tiny import save_model

import geoworld as gw

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Every test starts from an empty cache."""
    monkeypatch.setenv("GEOWORLD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GEOWORLD_CONTACT", "me@example.org")
    return tmp_path / "cache"


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def cities():
    return gw.load_places("cities")


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The directory of a tiny Llama."""
    return save_model(tmp_path_factory.mktemp("models") / "tiny llama")


@pytest.fixture
def torchrun():
    """The command that starts two processes, with their rendezvous on a free local port."""
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    rendezvous = ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *rendezvous]


@pytest.fixture
def find_external_file():
    """Return the path of a data file outside the repository, or skip the test if it is missing."""

    def find_file(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"{name} is not beside this checkout")
        return path

    return find_file


@pytest.fixture
def serve():
    """Start a local server, where ``respond(request)`` gives (status, headers, body)."""
    servers = []

    def start_server(respond):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = respond(self)
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()
