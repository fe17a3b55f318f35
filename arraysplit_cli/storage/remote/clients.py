"""Connecting to each service, with the credentials that its vendor's own tools would use."""

import os
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from obstore.store import AzureStore, GCSStore, HTTPStore, S3Store

from arraysplit_cli.errors import Unreachable
from arraysplit_cli.storage.session import Session

SILENCE_SECONDS = 30.0
"""A request is tried again if its server sends nothing for so long."""
RETRIES = 6
FIRST_PAUSE_SECONDS = 0.1
_RETRIES_OF_PARTS = 40
"""Only obstore can repeat a part of an upload. So many pauses take about two minutes."""
_SMALL_BYTES = 2**17
"""A body of this size is sent well within the time of a silence."""
SLOWEST_RATE = 2**13
"""A request may send as few bytes a second as this, since dozens of them share the link."""
_KEY_SECONDS = 600
"""botocore renews keys that have less than this left, so they are asked for again sooner."""

NO_CREDENTIALS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "Set GOOGLE_APPLICATION_CREDENTIALS",
    "az": "Set AZURE_STORAGE_KEY or AZURE_STORAGE_CONNECTION_STRING, or after az login "
    "AZURE_USE_AZURE_CLI=true",
}
_AZURE_NAMES = {
    "account_name": ("accountname", "AZURE_STORAGE_ACCOUNT"),
    "account_key": ("accountkey", "AZURE_STORAGE_KEY"),
    "sas_key": ("sharedaccesssignature", ""),
    "endpoint": ("blobendpoint", ""),
}
"""obstore does not know these fields of a connection string, and these variables of Azure's CLI."""


def no_credentials(scheme: str) -> str:
    return (
        f"no credentials were found. {NO_CREDENTIALS[scheme]}; for public data, give --anonymous."
    )


def client(session: Session, origin: str, body_bytes: int = 0, in_parts: bool = False) -> Any:
    """Return obstore's store for a bucket, such as s3://name, or for a web address, for requests
    that send so many bytes each."""
    most = _SMALL_BYTES
    while most < body_bytes:  # Each store has its own connections, so there are few.
        most *= 8
    return _client(session, origin, session.regions.get(origin), most, in_parts)


@lru_cache(maxsize=64)
def _client(
    session: Session, origin: str, region: str | None, body_bytes: int, in_parts: bool
) -> Any:
    scheme, _, name = origin.partition("://")
    options = _request_options(body_bytes, in_parts)
    if scheme in ("http", "https"):
        return HTTPStore.from_url(origin, **options)
    if session.is_anonymous:
        options["skip_signature"] = True
    if scheme == "s3":
        settings = _s3_settings(session) | _given({"region": region})
        if bundle := settings.pop("ca_bundle", None):
            options["client_options"]["root_certificate"] = _certificates(bundle)
        return S3Store(name, **options, **settings)
    if scheme == "gs":
        # obstore would fail on a file of credentials that it cannot read, even if it needs none.
        if (token := os.environ.get("GOOGLE_BEARER_TOKEN")) or session.is_anonymous:
            options["credential_provider"] = lambda: {"token": token or "", "expires_at": None}
        return GCSStore(name, **options)
    return AzureStore(name, **options, **_azure_settings())


def _request_options(body_bytes: int, in_parts: bool) -> dict[str, Any]:
    silence, pause = timedelta(seconds=SILENCE_SECONDS), timedelta(seconds=FIRST_PAUSE_SECONDS)
    # obstore's own limit of 30 s includes the body, which a slow link would never finish.
    limits = {"timeout": timedelta(hours=1), "read_timeout": silence}
    if body_bytes > _SMALL_BYTES:  # The time that sending takes would count as silence.
        limits = {"timeout": silence + timedelta(seconds=body_bytes / SLOWEST_RATE)}
    return {
        "client_options": {"allow_http": True, "connect_timeout": timedelta(seconds=5), **limits},
        "retry_config": {
            "max_retries": _RETRIES_OF_PARTS if in_parts else RETRIES,
            "retry_timeout": 2 * (limits["timeout"] if in_parts else silence),
            "backoff": {"init_backoff": pause, "max_backoff": 50 * pause, "base": 3},
        },
    }


def follow_region(session: Session, origin: str) -> bool:
    """Ask S3 where a bucket lies, and return whether it said. obstore drops that header."""
    import ssl
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    if not origin.startswith("s3://"):
        return False
    settings = _s3_settings(session)
    usual = f"https://s3.{settings.get('region', 'us-east-1')}.amazonaws.com"
    url = f"{settings.get('endpoint', usual).rstrip('/')}/{origin.removeprefix('s3://')}"
    try:
        trust = ssl.create_default_context(cafile=settings.get("ca_bundle"))
        answer = urlopen(Request(url, method="HEAD"), timeout=SILENCE_SECONDS, context=trust)
    except HTTPError as refusal:  # It names the region too.
        answer = refusal
    except (HTTPException, OSError, ValueError):
        return False
    with answer:
        region = answer.headers.get("x-amz-bucket-region", "")
    if is_named := bool(re.fullmatch(r"[\w-]+", region)):
        session.regions[origin] = region
    return is_named


def _certificates(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Unreachable(f"AWS_CA_BUNDLE, {path}, cannot be read: {error.strerror}.") from None


@lru_cache(maxsize=1)
def _s3_settings(session: Session) -> dict[str, Any]:
    """obstore reads the variables itself. botocore reads AWS's files and finds roles, and is left
    out where the variables say everything, since it takes a quarter of a second."""
    variables = os.environ
    endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    has_keys = variables.get("AWS_ACCESS_KEY_ID") and variables.get("AWS_SECRET_ACCESS_KEY")
    needs_keys = not (has_keys or session.is_anonymous)
    found = _from_botocore(needs_keys) if needs_keys or not endpoint else {}
    named = {"endpoint": endpoint, "region": region, "ca_bundle": variables.get("AWS_CA_BUNDLE")}
    return _given(found) | _given(named)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}


def _from_botocore(needs_keys: bool) -> dict[str, Any]:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    try:
        profile = (aws := Session()).get_scoped_config()
        services = aws.full_config.get("services", {}).get(profile.get("services"), {})
        endpoint = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
        settings = {"endpoint": endpoint} | {
            key: profile.get(key) for key in ("region", "ca_bundle")
        }
        if needs_keys:
            if (credentials := aws.get_credentials()) is None:
                raise Unreachable(no_credentials("s3"))
            credentials.get_frozen_credentials()  # A login that has expired fails here.
            settings["credential_provider"] = partial(_current_keys, credentials)
    except (BotoCoreError, ClientError) as error:
        raise Unreachable(f"AWS's settings cannot be used: {error}".rstrip(".") + ".") from None
    return settings


def _current_keys(credentials: Any) -> dict[str, Any]:
    keys = credentials.get_frozen_credentials()
    return {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "token": keys.token,
        "expires_at": datetime.now(UTC) + timedelta(seconds=_KEY_SECONDS),
    }


def _azure_settings() -> dict[str, Any]:
    text = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
    pairs = (field.strip().partition("=") for field in text.split(";"))
    fields = {name.lower(): value for name, _, value in pairs}
    found = {
        setting: fields.get(field) or os.environ.get(variable)
        for setting, (field, variable) in _AZURE_NAMES.items()
    }
    account = found["account_name"] or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    if not account and found["endpoint"]:  # A string with a signature names the account only so.
        account = found["account_name"] = found["endpoint"].partition("://")[2].partition(".")[0]
    if not account:
        raise Unreachable("its storage account is not known. Set AZURE_STORAGE_ACCOUNT.")
    if not found["endpoint"] and (suffix := fields.get("endpointsuffix")):
        protocol = fields.get("defaultendpointsprotocol", "https")
        found["endpoint"] = f"{protocol}://{account}.blob.{suffix}"
    return _given(found)
