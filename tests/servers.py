"""Object stores, HTTP and FTP servers on loopback, with dummy credentials."""

import base64
import email.utils
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from process_utils import find_free_port, is_listening, start_process, wait_until
from run_helpers import PEERS


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Yields an S3 file system with the bucket `bucket`, served by SeaweedFS."""
    weed = shutil.which("weed", path=f"{PEERS}/seaweedfs/bin{os.pathsep}{os.environ['PATH']}")
    if not weed:
        pytest.skip("needs SeaweedFS: `make peers`")
    ports = {
        f"{role}.port{suffix}": find_free_port()
        for role in ("master", "volume", "filer", "s3")
        for suffix in ("", ".grpc")
    }
    directory = tmp_path_factory.mktemp("seaweedfs")
    options = ["-s3", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    options += [
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-master.peers=none",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        command = [weed, "server", *options, *(f"-{name}={port}" for name, port in ports.items())]
        with start_process(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            wait_until(lambda: is_listening(ports["s3.port"]))
            fs = fsspec.filesystem("s3", use_listings_cache=False)
            fs.mkdir("bucket")
            yield fs


@pytest.fixture(scope="session")
def gcs():
    """Yields a Cloud Storage file system with the bucket `bucket`, served by an emulator."""
    from gcp_storage_emulator.handlers import objects
    from gcp_storage_emulator.server import create_server

    original_upload = objects._multipart_upload

    def upload_with_precondition(request, response, storage):
        """The emulator ignores `ifGenerationMatch=0`, on which Cloud Storage refuses to replace an object."""
        name = request.data["meta"]["name"]
        if request.query.get("ifGenerationMatch") == ["0"] and name in storage.objects.get("bucket", {}):
            response.status = objects.HTTPStatus.PRECONDITION_FAILED
        else:
            original_upload(request, response, storage)

    port = find_free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(objects, "_multipart_upload", upload_with_precondition)
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        # Otherwise gcsfs queries Google for the bucket type.
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        patch.setenv("FSSPEC_GS_TOKEN", "anon")
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
        with create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"):
            yield fsspec.filesystem("gs", use_listings_cache=False)


class _FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        server.requests.append((self.command, self.path))
        expected_authorization = (
            server.userinfo and "Basic " + base64.b64encode(server.userinfo.encode()).decode()
        )
        content = server.files.get(self.path, server.files.get(path))
        if status := server.get_error_status(self.command, path):
            return self.send_error(status)
        if (expected_authorization and self.headers["Authorization"] != expected_authorization) or (
            server.query and query != server.query
        ):
            return self.send_error(401 if expected_authorization else 403)
        if content is None:
            return self.send_error(404)
        headers = dict(server.headers)
        status = 200
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if server.supports_ranges and match:
            start = int(match[1])
            size = len(content)
            content = content[start : int(match[2] or size) + 1]
            status = 206 if content else 416
            headers["Content-Range"] = f"bytes {start}-{start + len(content) - 1}/{size}"
        if server.sends_length:
            headers["Content-Length"] = len(content)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: server.get_body_limit(len(content))])
        return None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class FileServer(ThreadingHTTPServer):
    """An HTTP server on the loopback `port`. Tests set its attributes to imitate other servers.

    Attributes:
        url: The base URL.
        files: Response bodies by request path, with or without the query.
        requests: The `(method, path)` of every request received.
        headers: Headers of every successful response.
        supports_ranges: Whether the `Range` header is honored.
        sends_length: Whether responses have a `Content-Length`.
        userinfo: The `user:password` that basic authentication requires, or None.
        query: The query string that every request must have, or None.
        get_error_status: Maps a method and a path to an HTTP error status, or to None for no error.
        get_body_limit: Maps a body's size to the number of bytes that are sent.
    """

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _FileHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.headers = {"Last-Modified": email.utils.formatdate(1e9, usegmt=True)}
        self.supports_ranges = self.sends_length = True
        self.userinfo = self.query = None
        self.get_error_status = lambda method, path: None
        self.get_body_limit = lambda size: size
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """Ignores errors, because clients close responses early."""

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)


@pytest.fixture
def http_server():
    """Yields a running `FileServer`."""
    with FileServer() as server:
        yield server


@pytest.fixture
def ftp_server(tmp_path):
    """Yields the URL, with a user and password, and the directory that it serves."""
    root = tmp_path / "ftp"
    root.mkdir()
    port = find_free_port()
    options = ["--interface=127.0.0.1", f"--port={port}", "--write", "--username=reader", "--password=S3CRET"]
    with start_process(
        [sys.executable, "-m", "pyftpdlib", f"--directory={root}", *options], stderr=subprocess.DEVNULL
    ):
        wait_until(lambda: is_listening(port))
        yield f"ftp://reader:S3CRET@127.0.0.1:{port}", root
