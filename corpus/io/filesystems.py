"""Opens the file system of a location, and reads metadata from it with retries."""

import os
import posixpath
import stat
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.faults import run_with_retries
from combo_beam.corpus.io.locations import HTTP_SCHEMES, Location

_AZURE_SCHEMES = ("az", "abfs", "abfss")
OBJECT_STORE_SCHEMES = ("s3", "gs", *_AZURE_SCHEMES)
_EXTRAS = {"s3": "s3", "gs": "gcp"}
# The order of the first seven is part of the stored plan.
_VERSION_KEYS = (
    *("ETag", "etag", "crc32c", "mtime", "LastModified", "last_modified", "created"),
    *("blob_id", "modificationTime", "modify", "version"),
)
_LOCAL_FILESYSTEM = LocalFileSystem()


class FileInfo(NamedTuple):
    """The metadata that identifies one version of a file."""

    kind: Literal["file", "directory", "other"]
    size: int | None = None
    """In bytes. None if the server does not state it."""
    version: str = ""
    """An ETag, checksum or modification time. Empty if the file system has none."""
    is_transcoded: bool = False
    """Whether the store decompresses the object on download, so that `size` is not the size that is read."""


def resolve_filesystem(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """Returns the file system of `location` and its path there. This may open a connection.

    Raises:
        UsageError: The scheme is unknown, or its package is not installed.
    """
    scheme, container = location.scheme, location.container
    if location.is_local:
        return _LOCAL_FILESYSTEM, location.url
    if container and scheme in ("zip", "tar"):
        from combo_beam.corpus.io.archives import open_archive

        return open_archive(container, scheme), location.path
    if scheme in HTTP_SCHEMES:
        from combo_beam.corpus.io.http import HttpFileSystem

        return HttpFileSystem(location.credentials.userinfo, location.credentials.query), location.url
    if scheme in _EXTRAS and location.credentials:
        raise UsageError(
            f"{location} has credentials in its URL, but {scheme}:// takes them from the environment"
        )
    # Other workers change the directories that are listed.
    options: dict[str, Any] = {"use_listings_cache": False} if scheme in OBJECT_STORE_SCHEMES else {}
    if scheme in _AZURE_SCHEMES and location.credentials.query:
        options["sas_token"] = location.credentials.query
    try:
        fs, path = fsspec.core.url_to_fs(location.reveal_url(), **options)
    except (ImportError, ValueError) as error:
        advice = f"install the `{_EXTRAS[scheme]}` extra" if scheme in _EXTRAS else str(error)
        raise UsageError(f"cannot open {location}: {advice}") from None
    if location.credentials:  # Some file systems leave them in the path.
        userinfo, query = location.credentials.userinfo, location.credentials.query
        path = path.removesuffix(f"?{query}").replace(f"{userinfo}@" if userinfo else "", "", 1)
    return fs, path


def call_filesystem[Result](location: Location, verb: str, operation: Callable[[Any, str], Result]) -> Result:
    """Returns `operation(fs, path)`, retried as in `run_with_retries`. `verb` names it in error messages."""

    def attempt() -> Result:
        fs, path = resolve_filesystem(location)
        if not location.is_local and location.scheme not in OBJECT_STORE_SCHEMES:
            # Some file systems, such as FTP, do not work without their listings cache.
            for cached_path in (path, posixpath.dirname(path)):
                fs.invalidate_cache(cached_path)
        return operation(fs, path)

    return run_with_retries(attempt, f"cannot {verb} {location}", partial(reset_filesystem, location))


def reset_filesystem(location: Location) -> None:
    """Makes the next `resolve_filesystem` connect again and reload the credentials."""
    if not location.is_local and not location.container and location.scheme not in HTTP_SCHEMES:
        fsspec.get_filesystem_class(location.scheme).clear_instance_cache()


def stat_file(location: Location) -> FileInfo | None:
    """Returns the metadata of `location`, following symbolic links, or None if it does not exist.

    Unlike fsspec's `exists` and `isfile`, this does not mistake a failed request for a missing file.
    """
    try:
        return call_filesystem(
            location,
            "read",
            lambda fs, path: stat_local_file(path) if location.is_local else parse_info(fs.info(path)),
        )
    except FileNotFoundError, NotADirectoryError:
        return None


def stat_local_file(path: str) -> FileInfo:
    """Returns the metadata of `path`, following symbolic links. Raises `OSError` as `os.stat` does."""
    status = os.stat(path)  # noqa: PTH116
    if stat.S_ISDIR(status.st_mode):
        return FileInfo("directory")
    kind: Literal["file", "other"] = "file" if stat.S_ISREG(status.st_mode) else "other"
    return FileInfo(kind, status.st_size, str(status.st_mtime or status.st_ctime))


def parse_info(info: Mapping[str, Any]) -> FileInfo:
    """Converts an fsspec `info` dictionary."""
    if info["type"] == "directory":
        return FileInfo("directory")
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
    # Azure quotes an ETag in `info`, but not in a listing.
    return FileInfo("file", info.get("size"), version.strip('"'), info.get("contentEncoding") == "gzip")
