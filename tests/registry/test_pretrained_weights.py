import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

CONTENT = b"weights"
REVISION = "0" * 40
DOWNLOAD_SCRIPT = """
import sys
from dataclasses import replace
import balgap

pins = next(value for name, value in balgap.weights_file.__globals__.items() if name.endswith("WEIGHTS"))
pins["resnet18"] = replace(pins["resnet18"], revision=sys.argv[1], sha256=sys.argv[2])
print(balgap.weights_file("resnet18"))
"""


class MirrorHandler(BaseHTTPRequestHandler):
    """Serves CONTENT as the weights of every model, and closes each connection."""

    def do_HEAD(self):
        self.send_response(200 if self.path.endswith("model.safetensors") else 404)
        for name, value in {"ETag": "abc", "X-Repo-Commit": REVISION, "Content-Length": len(CONTENT)}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)


@pytest.fixture
def download(tmp_path):
    """Downloads from a loopback mirror, under a timeout of decades, weights that are pinned to some content."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        environment = os.environ | hub | {"HF_HUB_ETAG_TIMEOUT": "1500000000", "NO_PROXY": "127.0.0.1"}

        def run_download(pinned_content):
            command = [sys.executable, "-c", DOWNLOAD_SCRIPT, REVISION, hashlib.sha256(pinned_content).hexdigest()]
            return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

        yield run_download
        server.shutdown()


def test_download_with_wrong_digest_is_refused(download):
    assert "does not have the SHA-256 digest" in download(b"other").stderr.splitlines()[-1]


def test_damaged_cached_weights_are_downloaded_again(download, tmp_path):
    path = tmp_path / download(CONTENT).stdout.strip()
    path.resolve().write_bytes(b"damaged")
    assert download(CONTENT).returncode == 0
    assert path.read_bytes() == CONTENT
