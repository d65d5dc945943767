"""The file operations that atomic writes are built on, for disks and object stores. Each is retried."""

import errno
import os
import posixpath
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from combo_beam.corpus.errors import StorageError, UsageError, as_usage_error
from combo_beam.corpus.io.filesystems import call_filesystem, stat_file
from combo_beam.corpus.io.locations import Location

_NO_HARD_LINK_ERRNOS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class Storage:
    """Files below the directory `root`, by relative name. Methods may raise `StorageError`."""

    def __init__(self, root: Location) -> None:
        self.root = root
        self.is_local = root.is_local

    def read(self, name: str) -> bytes | None:
        """Returns the content of the file `name`, or None if it does not exist."""
        try:
            return call_filesystem(self.root.join(name), "read", lambda fs, path: fs.cat_file(path))
        except FileNotFoundError, NotADirectoryError:
            return None

    def read_required(self, name: str) -> bytes:
        """Returns the content of the file `name`. Raises `FileNotFoundError` if it does not exist."""
        if (content := self.read(name)) is None:
            raise FileNotFoundError(f"{self.root.join(name)} does not exist")
        return content

    def check_empty(self) -> None:
        """Raises `UsageError` if the directory holds anything, or is a file."""
        with as_usage_error(f"cannot use output {self.root}"):
            if self.is_file() or self.list_names():
                raise UsageError(f"output {self.root} is not empty; choose a new or empty directory")

    def get_size(self, name: str) -> int | None:
        """Returns the size in bytes of the file `name`, or None if it does not exist."""
        info = stat_file(self.root.join(name))
        return info.size if info else None

    def is_file(self, name: str = "") -> bool:
        """Returns whether `name`, by default the root itself, exists and is not a directory."""
        info = stat_file(self.root.join(name))
        return info is not None and info.kind != "directory"

    def list_names(self, directory: str = "") -> list[str]:
        """Returns the sorted names directly in `directory`, and none if it does not exist."""

        def list_directory(fs: Any, path: str) -> list[str]:
            entries = os.listdir(path) if self.is_local else fs.ls(path, detail=False)  # noqa: PTH208
            return sorted(
                posixpath.basename(entry.rstrip("/")) for entry in entries if entry.rstrip("/") != path
            )

        try:
            return call_filesystem(self.root.join(directory), "list", list_directory)
        except FileNotFoundError, NotADirectoryError:
            return []

    def write(self, name: str, content: bytes) -> None:
        """Writes a file under a name that no reader knows yet, since the write is not atomic."""

        def write_file(fs: Any, path: str) -> None:
            _create_parent(fs, path)
            if not self.is_local:
                fs.pipe_file(path, content)
                return
            with Path(path).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())

        call_filesystem(self.root.join(name), "write", write_file)

    def put(self, name: str, content: bytes, staging_directory: str) -> None:
        """Writes or replaces a file atomically, through a temporary file in `staging_directory`."""
        if self._is_object_store():
            return self.write(name, content)
        self.write(temporary_name := f"{staging_directory}/{uuid.uuid4().hex}", content)
        try:
            return self.move(temporary_name, name)
        except FileNotFoundError:  # A retried move finds no source if its first attempt took effect.
            if self.read(name) != content:
                raise

    def create(self, name: str, content: bytes, staging_directory: str) -> bytes:
        """Like `put`, but only if the file does not exist. Returns the content of whichever writer won."""

        def create_file(fs: Any, path: str) -> bytes:
            _create_parent(fs, path)
            try:
                if self.is_local:
                    self.write(temporary_name := f"{staging_directory}/{uuid.uuid4().hex}", content)
                    _link_new_file(Path(self.root.join(temporary_name).url), Path(path))
                else:
                    fs.pipe_file(path, content, mode="create")
            except OSError:  # S3 servers differ in how they refuse, so only the file itself can tell.
                if (winner := self.read(name)) is None:
                    raise
                return winner
            return content

        return call_filesystem(self.root.join(name), "write", create_file)

    def move(self, source: str, target: str) -> None:
        """Renames a file, and replaces `target`. Raises `FileNotFoundError` if `source` does not exist."""

        def move_file(fs: Any, source_path: str) -> None:
            target_path = source_path.removesuffix(source) + target
            _create_parent(fs, target_path)
            if self.is_local:
                Path(source_path).replace(target_path)
                return
            try:
                fs.cp_file(source_path, target_path)
            except NotImplementedError:  # FTP and SFTP cannot copy.
                fs.info(source_path)
                fs.mv(source_path, target_path)
            else:
                self.remove(source)

        call_filesystem(self.root.join(source), "move", move_file)

    def remove(self, name: str) -> None:
        """Removes a file, if it exists."""

        def remove_file(fs: Any, path: str) -> None:
            try:
                fs.rm_file(path)
            except Exception:  # FTP reports a missing file as a permission error.
                fs.info(path)
                raise

        with suppress(FileNotFoundError):
            call_filesystem(self.root.join(name), "remove", remove_file)

    def remove_tree(self, directory: str) -> None:
        """Removes a directory with its content. Files that another process adds meanwhile may remain."""
        location = self.root.join(directory)
        if self._is_object_store():  # `rm` would read brackets in the name as a glob.
            for name in call_filesystem(
                location, "list", lambda fs, path: [n[len(path) :] for n in fs.find(path)]
            ):
                self.remove(directory + name)
            return

        def remove_directory(fs: Any, path: str) -> None:
            with suppress(OSError):
                fs.rm(path, recursive=True)

        with suppress(StorageError):
            call_filesystem(location, "remove", remove_directory)

    def _is_object_store(self) -> bool:
        return not self.is_local and call_filesystem(self.root, "open", lambda fs, _: fs.async_impl)


def _create_parent(fs: Any, path: str) -> None:
    if not fs.async_impl:  # An object store has no directories, and `makedirs` would create a bucket.
        fs.makedirs(posixpath.dirname(path), exist_ok=True)


def _link_new_file(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError as error:
        if error.errno not in _NO_HARD_LINK_ERRNOS:
            raise
        if target.exists():
            raise FileExistsError(target) from None
        source.replace(target)
    finally:
        source.unlink(missing_ok=True)
