"""Putting obstore's errors into one line. Its own text is never shown, as it quotes signed URLs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from obstore import exceptions

from arraysplit_cli.errors import Unreachable
from arraysplit_cli.storage import session
from arraysplit_cli.storage.base import not_found
from arraysplit_cli.storage.remote.clients import no_credentials


class Conflict(Unreachable):
    """The condition of a write did not hold."""


class OutOfRange(Unreachable):
    """No byte of the range exists: the file is empty, or has shrunk."""


class Denied(Unreachable):
    """The server will not say whether the object exists."""


class WrongRegion(Unreachable):
    """The bucket is served elsewhere."""


class Passing(Unreachable):
    """The same request may succeed later."""


class Broken(Passing):
    """The connection broke off."""


class Throttled(Passing):
    """The server asks its clients to slow down."""


_NO_BUCKET = r"NoSuchBucket|ContainerNotFound"
_CHECK_ADDRESS = "Check the address, the endpoint and the network."
_KEEPS_ANSWERING = "the server keeps answering {status}{code}. Try again later."
_CAUSES: dict[str, tuple[type[Unreachable], str]] = {
    _NO_BUCKET: (Unreachable, "there is no such bucket. Check its name, or create it."),
    r"PermanentRedirect|without LOCATION|AuthorizationHeaderMalformed|IllegalLocation": (
        WrongRegion,
        "the bucket lies in {region}{code}. Check AWS_REGION and AWS_ENDPOINT_URL.",
    ),
    r"RequestTimeTooSkewed": (Unreachable, "this machine's clock is wrong{code}. Set it."),
    r"InvalidObjectState|BlobArchived": (Unreachable, "it is archived{code}. Restore it first."),
    r"<Code>KMS\.|\bkms:[A-Z]": (
        Unreachable,
        "its key in KMS cannot be used{code}. Check that key, and who may use it.",
    ),
    r"InvalidAccessKeyId|SignatureDoesNotMatch|AuthenticationFailed|ExpiredToken|InvalidToken": (
        Unreachable,
        "the server does not accept the credentials{code}. Check them, or renew them.",
    ),
    r"status code: 40[13]|lacked the necessary privileges|lacked valid authentication": (
        Denied,
        "access is denied{code}. {way_in}",
    ),
    r"status code: 416": (OutOfRange, "the server answers 416{code}."),
    r"status code: 501": (
        Unreachable,
        "the server lacks a feature that is needed, such as conditional writes{code}. "
        "Use a folder, and the service's own tool.",
    ),
    r"status code: (429|503)": (Throttled, _KEEPS_ANSWERING),
    r"status code: (408|5\d\d)": (Passing, _KEEPS_ANSWERING),
    r"<Code>(RequestTimeout|OperationAborted|ConditionalRequestConflict|InternalError|SlowDown)<": (
        Passing,
        _KEEPS_ANSWERING,
    ),
    r"status code: \d\d\d": (Unreachable, "the server answers {status}{code}."),
    r"external_account|impersonated_service_account": (
        Unreachable,
        "Google's files for federated or impersonated identities cannot be used. Set "
        "GOOGLE_BEARER_TOKEN, or use a service account's key.",
    ),
    r"Content-Length": (Unreachable, "the server does not tell its size. Download it first."),
    r"[Cc]ertificate": (
        Unreachable,
        "its certificate is not trusted. Name the issuer's in SSL_CERT_FILE.",
    ),
    r"dns error": (Passing, f"the name of the server is not known. {_CHECK_ADDRESS}"),
    r"ConnectError": (Passing, f"the server cannot be reached. {_CHECK_ADDRESS}"),
    r"TimedOut|timed out": (Passing, "the server keeps falling silent. Try again later."),
    r"HttpError|error decoding|body error": (
        Broken,
        "the connection keeps breaking. Try again later.",
    ),
    r"Could not parse path|illegal character|empty path segment": (
        Unreachable,
        "a key with an empty step, a step of . or .., or a control character cannot be used.",
    ),
}
"""The first pattern that the error's text matches gives its kind and its cause."""
_ASKING_FOR_TOKEN = re.compile(r"TokenRequest|token request|computeMetadata|oauth2/token")
_CONDITION_FAILED = exceptions.AlreadyExistsError, exceptions.PreconditionError


def origin_of(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


@contextmanager
def translated(url: str, action: str) -> Iterator[None]:
    """Only an object that the server says is absent gives FileNotFoundError."""
    try:
        yield
    except Unreachable as error:
        raise Unreachable(f"cannot {action} {url}: {error}") from None
    except (exceptions.BaseError, OSError, ValueError) as error:
        text = str(error)
        is_absent = isinstance(error, FileNotFoundError) and action in ("read", "copy", "delete")
        if is_absent and not re.search(_NO_BUCKET, text):
            raise not_found() from None
        kind, cause = _explained(url, action, text)
        if isinstance(error, _CONDITION_FAILED) and kind is Unreachable:
            kind = Conflict
        raise kind(f"cannot {action} {url}: {cause}") from None


def _explained(url: str, action: str, text: str) -> tuple[type[Unreachable], str]:
    if _ASKING_FOR_TOKEN.search(text) and not url.startswith("http"):
        return Unreachable, no_credentials(url.partition(":")[0])
    text = re.sub(r"\w+://\S+", "the server", text)  # A key may hold any of the patterns' words.
    code = re.search(r"<Code>([A-Za-z.]{1,64})</Code>", text)
    status = re.search(r"status code: (\d\d\d)", text)
    region = session.current().regions.get(origin_of(url))
    for pattern, (kind, cause) in _CAUSES.items():
        if re.search(pattern, text):
            return kind, cause.format(
                status=status[1] if status else "with an error",
                code=f" ({code[1]})" if code else "",
                region=f"the region {region}" if region else "another region",
                way_in=_way_in(url, action),
            )
    return Unreachable, text.partition("\n")[0][:200].rstrip(".") + "."


def _way_in(url: str, action: str) -> str:
    if url.startswith("http"):
        return (
            "Check the address, and that it has not expired. A bucket that may not be listed "
            "answers so for what it lacks, too."
        )
    if session.current().is_anonymous:
        return "Leave out --anonymous, so that your credentials are used."
    or_public = " For public data, give --anonymous." if action in ("read", "list") else ""
    return f"Check the credentials and what they allow.{or_public}"
