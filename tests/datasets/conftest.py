import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder; a file that ends in `CUT` is promised longer than it is."""

    def send_header(self, keyword, value):
        if keyword == "Content-Length" and self.is_cut():
            value = int(value) + 9
        super().send_header(keyword, value)

    def is_cut(self):
        try:
            with open(self.translate_path(self.path), "rb") as file:
                return file.read().endswith(b"CUT")
        except OSError:
            return False


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Return a folder and its address on loopback."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=folder)
    ) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()
