"""Putting obstore's errors into one line. Its own text is never shown, as it quotes signed URLs."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from obstore import exceptions

from arraysplit_cli.errors import Unreachable
from arraysplit_cli.storage import session
from arraysplit_cli.storage.remote.clients import no_credentials

T = TypeVar("T")

_ATTEMPTS = 3
_BREAKING = "the connection keeps breaking. Try again later."
_DENIED = "access is denied."
_NO_BUCKET = r"NoSuchBucket|ContainerNotFound"
_CHECK_ADDRESS = "Check the address, the endpoint and the network."
_CAUSES = {
    _NO_BUCKET: "there is no such bucket. Check its name, or create it.",
    r"PermanentRedirect|without LOCATION|AuthorizationHeaderMalformed|IllegalLocation": (
        "the bucket lies in another region. Set AWS_REGION to that."
    ),
    r"InvalidAccessKeyId|SignatureDoesNotMatch|AuthenticationFailed|ExpiredToken|InvalidToken": (
        "the server does not accept the credentials. Check them, or renew them."
    ),
    r"status code: 40[13]|lacked the necessary privileges|lacked valid authentication": _DENIED,
    r"status code: (429|5\d\d)": "the server keeps answering {0}. Try again later.",
    r"status code: (\d\d\d)": "the server answers {0}.",
    r"Content-Length": "the server does not tell its size. Download it first.",
    r"[Cc]ertificate": "its certificate is not trusted. Name the issuer's in SSL_CERT_FILE.",
    r"dns error": f"the name of the server is not known. {_CHECK_ADDRESS}",
    r"ConnectError": f"the server cannot be reached. {_CHECK_ADDRESS}",
    r"TimedOut|timed out": "the server keeps falling silent. Try again later.",
    r"HttpError|error decoding|body error": _BREAKING,
    r"Could not parse path|illegal character|empty path segment": (
        "a key with an empty step, a step of . or .., or a control character cannot be used."
    ),
}
"""The first pattern that the error's text matches gives the cause."""
_ASKING_FOR_TOKEN = re.compile(r"TokenRequest|token request|computeMetadata|oauth2/token")


class Conflict(Exception):
    """The condition of a write did not hold."""


class OutOfRange(Unreachable):
    """No byte of the range exists: the file is empty, or has shrunk."""


class _Broken(Unreachable):
    """The connection broke off, so the request is worth repeating."""


def not_found() -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))


def request(url: str, action: str, call: Callable[[], T]) -> T:
    """Make a request that may be repeated. obstore repeats most, but not where the body of a
    listing breaks off, or that of a file with no version."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(_Broken), translated(url, action):
            return call()
    with translated(url, action):
        return call()


@contextmanager
def translated(url: str, action: str) -> Iterator[None]:
    """Only an object that the server says is absent gives FileNotFoundError."""
    try:
        yield
    except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
        raise Conflict from None
    except Unreachable as error:
        raise Unreachable(f"cannot {action} {url}: {error}") from None
    except (exceptions.BaseError, OSError, ValueError) as error:
        text = str(error)
        is_absent = isinstance(error, FileNotFoundError) and action in ("read", "copy", "delete")
        if is_absent and not re.search(_NO_BUCKET, text):
            raise not_found() from None
        cause = _cause(url, text)
        if cause == _DENIED:
            cause += f" {_way_in(url, action)}"
        kind = {_BREAKING: _Broken, "the server answers 416.": OutOfRange}.get(cause, Unreachable)
        raise kind(f"cannot {action} {url}: {cause}") from None


def _way_in(url: str, action: str) -> str:
    if url.startswith("http"):
        return "Check the address, and that it has not expired."
    if session.current().is_anonymous:
        return "Leave out --anonymous, so that your credentials are used."
    or_public = " For public data, give --anonymous." if action in ("read", "list") else ""
    return f"Check the credentials and what they allow.{or_public}"


def _cause(url: str, text: str) -> str:
    if _ASKING_FOR_TOKEN.search(text) and not url.startswith("http"):
        return no_credentials(url.partition(":")[0])
    for pattern, cause in _CAUSES.items():
        if found := re.search(pattern, text):
            return cause.format(*found.groups())
    return re.sub(r"\w+://\S+", "the server", text.partition("\n")[0])[:200].rstrip(".") + "."
