"""A read-only HTTP file system that keeps credentials out of paths and reports each failure's status.

fsspec's own reports any failure as a missing file, and needs `Range` support and a `Content-Length`.
"""

import io
import re
import tempfile
import zlib
from html.parser import HTMLParser
from typing import IO, Any
from urllib.parse import unquote, urljoin

import fsspec
import requests
from requests.auth import HTTPBasicAuth

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.heartbeat import send_heartbeat
from combo_beam.corpus.io.compression import CODECS

_TIMEOUT_SECONDS = (20, 60)
_FINGERPRINT_BYTES = 1 << 14
_COPY_BYTES = 1 << 20


class HttpStatusError(OSError):
    """A response had the error status `status`."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class HttpFileSystem(fsspec.AbstractFileSystem):
    """Paths are URLs without credentials. fsspec keeps one instance, and so one session, for each thread."""

    protocol = ("http", "https")

    def __init__(
        self, userinfo: str, query: str, headers: dict[str, str] | None = None, **options: Any
    ) -> None:
        super().__init__()
        self._query = query
        self._session = requests.Session()
        # Sizes and ranges must count the stored bytes.
        self._session.headers.update({"Accept-Encoding": "identity", **(headers or {})})
        if userinfo:
            user, _, password = userinfo.partition(":")
            self._session.auth = HTTPBasicAuth(unquote(user).encode(), unquote(password).encode())

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def request(self, method: str, url: str, headers: dict[str, str] | None = None) -> requests.Response:
        """Returns a streamed response whose status is below 400, or 416."""
        url = url.partition("#")[0]
        try:
            response = self._session.request(
                method, url, params=self._query, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS
            )
        except requests.RequestException as error:
            cause: BaseException = error
            while cause.__context__:  # The outer messages repeat the query.
                cause = cause.__context__
            message = str(cause).replace(f"?{self._query}", "")
            raise (ValueError if isinstance(error, ValueError) else ConnectionError)(message) from None
        if (status := response.status_code) < 400 or status == 416:
            return response
        response.close()
        if status in (404, 410):
            raise FileNotFoundError(url)
        advice = "; check the credentials" if status in (401, 403) else ""
        raise HttpStatusError(f"the server answered {status} {response.reason}{advice}", status)

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        try:
            with self.request("HEAD", path) as response:
                size, version = _get_size(response, path), _get_version(response)
        except HttpStatusError, FileNotFoundError:  # A signed URL is often valid only for GET.
            size, version = None, ""
        if not size or not version:
            with self.request("GET", path) as response:
                size, version = _get_size(response, path), _get_version(response)
                if not version:
                    start = response.raw.read(_FINGERPRINT_BYTES, _needs_decoding(response, path))
                    version = f"crc32:{zlib.crc32(start):08x}"
        return {"name": path, "type": "file", "size": size, "version": version}

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        """Lists the links of an index page that point directly below it. Entries have no size or version."""
        directory, parser = path.rstrip("/") + "/", _LinkParser()
        with self.request("GET", directory) as response:
            parser.feed(response.text)
        urls = {urljoin(directory, link) for link in parser.links}
        entries = [
            {"name": url.rstrip("/"), "type": "directory" if url.endswith("/") else "file"}
            for url in sorted(urls)
            if re.fullmatch(rf"{re.escape(directory)}[^/?#]+/?", url)
        ]
        return entries if detail else [entry["name"] for entry in entries]

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "_HttpFile":
        if mode != "rb":
            raise UsageError(f"cannot write {path}: HTTP locations are read-only")
        return _HttpFile(self, path)


class _HttpFile(io.RawIOBase):
    """Makes a range request for each read. If the server ignores ranges, it spools one response to disk."""

    def __init__(self, fs: HttpFileSystem, url: str) -> None:
        self._fs, self._url, self._position = fs, url, 0
        self._response: requests.Response | None = None
        self._spool: IO[bytes] | None = None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset
        return offset

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(16 * _COPY_BYTES), b""))
        data = None if self._spool else self._read_range(size)
        data = self._read_spooled(size) if data is None else data
        self._position += len(data)
        return data

    def close(self) -> None:
        for resource in (self._response, self._spool):
            if resource is not None:
                resource.close()
        super().close()

    def _read_range(self, size: int) -> bytes | None:
        """Returns None if the server cannot serve ranges of this file."""
        response = self._fs.request(
            "GET", self._url, {"Range": f"bytes={self._position}-{self._position + size - 1}"}
        )
        if response.status_code not in (206, 416):
            self._response = response
            return None
        with response:
            if response.status_code == 416:
                return b""
            is_expected_range = response.headers.get("Content-Range", "").startswith(
                f"bytes {self._position}-"
            )
            if _needs_decoding(response, self._url) or not is_expected_range:
                return None
            return response.raw.read(size, decode_content=False)

    def _read_spooled(self, size: int) -> bytes:
        response = self._response = self._response or self._fs.request("GET", self._url)
        spool = self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
        needs_decoding = _needs_decoding(response, self._url)
        spool.seek(0, io.SEEK_END)
        while spool.tell() < self._position + size and (
            data := response.raw.read(_COPY_BYTES, needs_decoding)
        ):
            spool.write(data)
            send_heartbeat()
        spool.seek(self._position)
        return spool.read(size)


class _LinkParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link)


def _needs_decoding(response: requests.Response, url: str) -> bool:
    """Some servers label a `.gz` file with `Content-Encoding: gzip`. Its reader decompresses that one."""
    encoding = response.headers.get("Content-Encoding", "identity").lower()
    is_gzip_file = url.partition("#")[0].lower().endswith(CODECS["gzip"].extensions)
    return encoding != "identity" and not (is_gzip_file and encoding.endswith("gzip"))


def _get_size(response: requests.Response, url: str) -> int | None:
    length = response.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() and not _needs_decoding(response, url) else None


def _get_version(response: requests.Response) -> str:
    return response.headers.get("ETag", "").removeprefix("W/") or response.headers.get("Last-Modified", "")
