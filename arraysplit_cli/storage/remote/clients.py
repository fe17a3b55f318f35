"""Connecting to each service, with the credentials that its vendor's own tools would use."""

import os
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Any

from obstore.store import AzureStore, GCSStore, HTTPStore, S3Store

from arraysplit_cli.errors import Unreachable
from arraysplit_cli.storage.session import Session

SILENCE_SECONDS = 30.0
"""A request is tried again if its server sends nothing for so long."""
RETRIES = 6
FIRST_PAUSE_SECONDS = 0.1
_KEY_SECONDS = 600
"""botocore renews keys that have less than this left, so they are asked for again sooner."""

NO_CREDENTIALS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "Set GOOGLE_APPLICATION_CREDENTIALS",
    "az": "Set AZURE_STORAGE_KEY or AZURE_STORAGE_CONNECTION_STRING",
}
_AZURE_NAMES = {
    "account_name": ("AccountName", "AZURE_STORAGE_ACCOUNT"),
    "account_key": ("AccountKey", "AZURE_STORAGE_KEY"),
    "sas_key": ("SharedAccessSignature", ""),
    "endpoint": ("BlobEndpoint", ""),
}
"""obstore does not know these fields of a connection string, and these variables of Azure's CLI."""


def no_credentials(scheme: str) -> str:
    return (
        f"no credentials were found. {NO_CREDENTIALS[scheme]}; for public data, give --anonymous."
    )


@lru_cache(maxsize=64)
def client(session: Session, origin: str) -> Any:
    """Return obstore's store for a bucket, such as s3://name, or for a web address."""
    scheme, _, name = origin.partition("://")
    options = _request_options()
    if scheme in ("http", "https"):
        return HTTPStore.from_url(origin, **options)
    if session.is_anonymous:
        options["skip_signature"] = True
    if scheme == "s3":
        return S3Store(name, **options, **_s3_settings(session))
    if scheme == "gs":
        return GCSStore(name, **options)
    return AzureStore(name, **options, **_azure_settings())


def _request_options() -> dict[str, Any]:
    silence, pause = timedelta(seconds=SILENCE_SECONDS), timedelta(seconds=FIRST_PAUSE_SECONDS)
    # obstore's own limit of 30 s includes the body, which a slow link would never finish.
    limits = {"timeout": timedelta(hours=1), "read_timeout": silence}
    backoff = {"init_backoff": pause, "max_backoff": 50 * pause, "base": 3}
    return {
        "client_options": {"allow_http": True, "connect_timeout": timedelta(seconds=5), **limits},
        "retry_config": {"max_retries": RETRIES, "retry_timeout": 4 * silence, "backoff": backoff},
    }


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
    return _given(found) | _given({"endpoint": endpoint, "region": region})


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}


def _from_botocore(needs_keys: bool) -> dict[str, Any]:
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        profile = (aws := Session()).get_scoped_config()
        services = aws.full_config.get("services", {}).get(profile.get("services"), {})
        endpoint = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
        settings = {"endpoint": endpoint, "region": profile.get("region")}
        if needs_keys:
            if (credentials := aws.get_credentials()) is None:
                raise Unreachable(no_credentials("s3"))
            credentials.get_frozen_credentials()  # A login that has expired fails here.
            settings["credential_provider"] = partial(_current_keys, credentials)
    except BotoCoreError as error:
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
    fields = dict(field.partition("=")[::2] for field in text.split(";"))
    found = {
        setting: fields.get(field) or os.environ.get(variable)
        for setting, (field, variable) in _AZURE_NAMES.items()
    }
    if not (found["account_name"] or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")):
        raise Unreachable("its storage account is not known. Set AZURE_STORAGE_ACCOUNT.")
    return _given(found)
