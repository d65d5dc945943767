"""Read-only zip and tar file systems that index an archive once, and open members in constant time."""

import io
import posixpath
import tarfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, cast

import fsspec

from combo_beam.corpus.errors import CorruptInputError, UsageError, describe_error
from combo_beam.corpus.faults import is_decoder_error
from combo_beam.corpus.io.compression import CODECS, decompress_to_temporary_file
from combo_beam.corpus.io.filesystems import FileInfo, stat_file
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.io.verified_file import VerifiedFile

_MAX_OPEN_ARCHIVES = 4
_MAX_LINK_DEPTH = 20
# zipfile raises the last two for encrypted members and unsupported compression methods.
_ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, UnicodeError, RuntimeError)


class _ThreadState(threading.local):
    """The members of an archive share one file position, so each thread opens its own."""

    def __init__(self) -> None:
        self.archives: dict[tuple[Location, Any, FileInfo], ArchiveFileSystem] = {}


_thread_state = _ThreadState()


def open_archive(location: Location, scheme: str) -> "ArchiveFileSystem":
    """Returns the file system of the current version of an archive. `scheme` is "zip" or "tar".

    Raises:
        FileNotFoundError: The archive does not exist.
        CorruptInputError: Its index cannot be read.
    """
    if (info := stat_file(location)) is None or info.kind != "file":
        raise FileNotFoundError(location.url)
    archives, key = _thread_state.archives, (location, location.credentials, info)
    archive = archives.pop(key, None) or ArchiveFileSystem(location, info, scheme)
    archives[key] = archive
    if len(archives) > _MAX_OPEN_ARCHIVES:
        del archives[next(iter(archives))]
    return archive


def close_archives() -> None:
    """Releases the archives that this thread has opened, and their temporary files."""
    _thread_state.archives.clear()


class ArchiveFileSystem(fsspec.AbstractFileSystem):
    """The members of the zip or tar archive at `location`, at the version `info`. Use `open_archive`."""

    cachable = False

    def __init__(self, location: Location, info: FileInfo, scheme: str) -> None:
        super().__init__()
        self._location, self._file = location, VerifiedFile(location, info)
        self._openers: dict[str, Callable[[], Any]] = {}
        self._directories: dict[str, dict[str, dict[str, Any]]] = {"": {}}
        with self.report_corruption():
            if scheme == "zip":
                self._index_zip()
            else:
                self._index_tar(info.version)

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        if path in self._directories:
            return {"name": path, "type": "directory"}
        if path not in self._openers:
            raise FileNotFoundError(path)
        return self._directories[posixpath.dirname(path)][path]

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        entries = list(self._directories[path].values()) if path in self._directories else [self.info(path)]
        return entries if detail else [entry["name"] for entry in entries]

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "_Member":
        if mode != "rb":
            raise UsageError(f"cannot write to the archive {self._location}")
        if path not in self._openers:
            raise FileNotFoundError(path)
        with self.report_corruption():
            return _Member(self._openers[path](), self)

    @contextmanager
    def report_corruption(self) -> Iterator[None]:
        """Converts decoder errors to `CorruptInputError`, unless the archive changed during the read."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, (*_ARCHIVE_ERRORS, CorruptInputError)) or is_decoder_error(error)):
                raise
            self._file.verify()
            raise CorruptInputError(
                f"the archive {self._location} is corrupt: {describe_error(error)}"
            ) from error
        self._file.verify()

    def _index_zip(self) -> None:
        archive = zipfile.ZipFile(self._file)
        for member in archive.infolist():
            if not member.is_dir():
                opener = partial(archive.open, member)
                self._add_member(member.filename, member.file_size, f"crc32:{member.CRC:08x}", opener)

    def _index_tar(self, archive_version: str) -> None:
        file = cast(IO[bytes], self._file)
        magic = file.read(tarfile.BLOCKSIZE)
        file.seek(0)
        # Members are read in name order, and each backward seek in a compressed stream would restart it.
        codec = next((codec for codec in CODECS.values() if magic.startswith(codec.magic)), None)
        if codec and b"ustar" not in magic[257:262]:
            file = decompress_to_temporary_file(file, codec)
        archive = tarfile.TarFile(fileobj=file)
        members = {posixpath.normpath(member.name): member for member in archive}
        _check_end_of_tar(file, archive.offset)
        for name, member in members.items():
            if target := _follow_links(member, members):
                # Tar has no checksum of the content, so a member's version includes the archive's.
                version = f"{target.mtime}|{archive_version}"
                self._add_member(name, target.size, version, partial(archive.extractfile, target))

    def _add_member(self, name: str, size: int, version: str, opener: Callable[[], Any]) -> None:
        name = posixpath.normpath(f"/{name}").lstrip("/")
        self._openers[name] = opener
        entry: dict[str, Any] = {"name": name, "type": "file", "size": size, "version": version}
        while True:
            parent = posixpath.dirname(name)
            is_known_parent = parent in self._directories
            self._directories.setdefault(parent, {})[name] = entry
            if is_known_parent:
                return
            name, entry = parent, {"name": parent, "type": "directory"}


class _Member(io.RawIOBase):
    def __init__(self, file: IO[bytes], archive: ArchiveFileSystem) -> None:
        self._file, self._archive = file, archive

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._archive.report_corruption():
            return self._file.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        with self._archive.report_corruption():
            return self._file.read(-1 if size is None else size)


def _check_end_of_tar(file: IO[bytes], offset: int) -> None:
    """tarfile takes a corrupt or missing header for the end of the archive."""
    size = file.seek(0, io.SEEK_END)
    file.seek(offset)
    if size < offset + tarfile.BLOCKSIZE or any(
        data.strip(b"\0") for data in iter(lambda: file.read(1 << 20), b"")
    ):
        raise tarfile.ReadError(f"expected a member or the end of the archive at offset {offset:,}")


def _follow_links(member: tarfile.TarInfo, members: dict[str, tarfile.TarInfo]) -> tarfile.TarInfo | None:
    """Returns the regular file that `member` is or links to, if the archive has it."""
    for _ in range(_MAX_LINK_DEPTH):
        if not (member.issym() or member.islnk()):
            return member if member.isfile() else None
        directory = posixpath.dirname(member.name) if member.issym() else ""
        if (target := members.get(posixpath.normpath(posixpath.join(directory, member.linkname)))) is None:
            break
        member = target
    return None
