"""Separates credentials from URLs, and removes them from text that is printed or stored."""

import re
from dataclasses import dataclass, field
from typing import Any

# In git:// and github:// URLs, `a:b@c` is a repository and a revision. `host:8020/` is a port.
_USERINFO = re.compile(
    r"""(?ix)
    (?: (?<=http://) | (?<=https://) ) [^/?\s]{0,2000}@
    | (?<=://) (?<!git://) (?<!github://) [^/\s:\[]{0,500} : (?! : | \d*(?:[/?\s]|$) ) \S{0,2000}? @
      (?= [^@/\s]{0,500} (?:[/?\s]|$) )
    """
)
_SECRET_NAME = r"(?:sig|signature|token|secret|password|key|key_?id|credentials?)"
_HTTP_QUERY = re.compile(r"""(?i)(https?://[^\s?]{0,4000})\?[^\s'"]*[^\s'".,:;)]""")
_SIGNED_QUERY = re.compile(rf"""(?i)\?[^\s?'"]{{0,4000}}{_SECRET_NAME}=[^\s'"]*[^\s'".,:;)]""")
_SECRET_OPTION_NAME = r"--[\w.-]{0,60}(?:secret|password|token|access_key|connection_string)[\w.-]{0,60}"
_SECRET_OPTION = re.compile(rf"""(?i)({_SECRET_OPTION_NAME}(?:=|', '))[^\s'"]+""")


@dataclass(frozen=True, slots=True)
class Credentials:
    """The secret parts of a URL. `repr` omits them."""

    userinfo: str = field(default="", repr=False)
    """`user:password`, without percent-decoding."""
    query: str = field(default="", repr=False)
    """The query string, without its question mark."""

    def __bool__(self) -> bool:
        return bool(self.userinfo or self.query)


def split_credentials(url: str) -> tuple[str, Credentials]:
    """Returns `url` without its credentials, and the credentials.

    Every HTTP query counts as a credential, since any parameter may be one. With other schemes `?` is also
    a glob character, so the query must have a parameter such as `sig` or `token`.

    Raises:
        ValueError: `url` does not contain `://`.
    """
    userinfo = query = ""
    if match := _USERINFO.match(url, url.index("://") + 3):
        userinfo = match[0].removesuffix("@")
        url = url[: match.start()] + url[match.end() :]
    if url.lower().startswith(("http://", "https://")):
        url, _, query = url.partition("?")
    elif match := _SIGNED_QUERY.search(url):
        url, query = url[: match.start()], url[match.start() + 1 :]
    return url, Credentials(userinfo, query)


def redact_secrets(text: str) -> str:
    """Returns `text` without the credentials of any URL in it, or the values of secret options."""
    text = _HTTP_QUERY.sub(r"\1", _USERINFO.sub("", text))
    return _SECRET_OPTION.sub(r"\1***", _SIGNED_QUERY.sub("", text))


def redact_values(value: Any) -> Any:
    """Returns a copy of the JSON data `value`, with the credentials removed from each URL string."""
    if isinstance(value, dict):
        return {key: redact_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_values(item) for item in value]
    return split_credentials(value)[0] if isinstance(value, str) and re.match(r"\w+://", value) else value
