"""The one type for paths and URLs. It does no I/O; see `filesystems` for that."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from fsspec.implementations.local import make_path_posix

from combo_beam.corpus.credentials import Credentials, split_credentials

HTTP_SCHEMES = ("http", "https")
_SCHEME_ALIASES = {"s3a": "s3", "gcs": "gs", "local": "file"}
# A cached copy could be older than the version that is checked, so these layers are dropped.
_CACHE_LAYER = re.compile(r"(?:simplecache|filecache|blockcache|cached)(?:://)?::")
# `[::1]` is an IPv6 address, and `::` before `@` is part of a password.
_CHAIN = re.compile(r"((?!https?://)\w+(?:://.*?)?)::(?![0-9a-fA-F:]*\]|[^/]*@[^/]*/)(.+)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Location:
    """A file or directory, with the same meaning in any working directory and on any worker."""

    url: str
    """An absolute path, a URL with its authority, or `zip://member::URL`. It never holds credentials."""
    credentials: Credentials = field(default=Credentials(), repr=False, compare=False)

    @classmethod
    def parse(cls, value: "str | os.PathLike[str] | Location") -> "Location":
        """Returns the location of a path or an fsspec URL as a user wrote it."""
        if isinstance(value, Location):
            return value
        text = os.fspath(value)
        if "://" not in text:
            return cls(make_path_posix(os.path.normpath(make_path_posix(text))))
        if match := _CACHE_LAYER.match(text):
            return cls.parse(text[match.end() :])
        if match := _CHAIN.fullmatch(text):
            scheme, _, member = match[1].partition("://")
            container = cls.parse(match[2])
            return cls(f"{scheme}://{member.strip('/')}::{container.url}", container.credentials)
        scheme, _, path = text.partition("://")
        scheme = _SCHEME_ALIASES.get(scheme.lower(), scheme.lower())
        if scheme == "file":
            return cls.parse(path or ".")
        url, credentials = split_credentials(f"{scheme}://{path.lstrip('/') if scheme == 'memory' else path}")
        return cls(f"{scheme}://{url.partition('://')[2].rstrip('/')}", credentials)

    def __str__(self) -> str:
        return self.url

    @property
    def scheme(self) -> str:
        """The URL scheme, or "file" for a local path."""
        return self.url.partition("://")[0] if "://" in self.url else "file"

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def container(self) -> Self | None:
        """The archive that holds this member, or None if this is not in an archive."""
        match = "::" in self.url and not self.is_local and _CHAIN.fullmatch(self.url)
        return replace(self, url=match[2]) if match else None

    @property
    def base(self) -> Self:
        """The outermost archive, or this location if it is not in an archive."""
        container = self.container
        return container.base if container else self

    @property
    def path(self) -> str:
        """The part that globs and `join` apply to: the local path, the member name, or all after `://`."""
        if self.is_local:
            return self.url
        container = self.container
        return self.url.removesuffix(f"::{container}" if container else "").partition("://")[2]

    @property
    def display_path(self) -> str:
        """The location as a sequence of directories that ends in the file name."""
        if container := self.container:
            return f"{container.display_path}/{self.path}".rstrip("/")
        if self.scheme not in HTTP_SCHEMES or "#" not in self.url:
            return self.url
        # A fragment tells apart URLs that differ only in their query. The extension must stay last.
        url, _, fragment = self.url.partition("#")
        directory, _, name = url.rpartition("/")
        stem, dot, extension = name.partition(".")
        return f"{directory}/{stem}~{fragment}{dot}{extension}"

    def with_path(self, path: str) -> Self:
        """Returns the location with the same scheme, archive and credentials, and another `path`."""
        if self.is_local:
            return replace(self, url=path or "/")
        container = self.container
        return replace(self, url=f"{self.scheme}://{path}" + (f"::{container}" if container else ""))

    def join(self, name: str) -> Self:
        """Returns the location of the relative path `name` below this directory."""
        path = self.path
        return self.with_path(f"{path.rstrip('/')}/{name}" if path else name) if name else self

    def reveal_url(self) -> str:
        """Returns the URL with its credentials. Pass it only to a client, and never print or store it."""
        base = self.base
        if not self.credentials or base.is_local:
            return self.url
        userinfo, query = self.credentials.userinfo, self.credentials.query
        url = f"{base.scheme}://{f'{userinfo}@' if userinfo else ''}{base.path}{f'?{query}' if query else ''}"
        return self.url.removesuffix(base.url) + url


class CredentialStore:
    """The credentials of a run's inputs. They reach workers with the job, since the plan is a stored file."""

    def __init__(self, locations: Iterable[Location] = ()) -> None:
        # One entry for each server keeps the job small. Only URLs that differ from it get an entry each.
        self._credentials: dict[str, Credentials] = {}
        for location in locations:
            base = location.base
            if self._credentials.setdefault(_get_server(base), base.credentials) != base.credentials:
                self._credentials[base.url] = base.credentials

    def attach(self, location: Location) -> Location:
        """Returns `location` with the credentials that it was given with."""
        base = location.base
        credentials = self._credentials.get(base.url, self._credentials.get(_get_server(base)))
        return replace(location, credentials=credentials) if credentials else location


def _get_server(location: Location) -> str:
    return f"{location.scheme}://{location.path.partition('/')[0]}/"
