"""Redaction of credentials from tables, logs and messages."""

import re
from collections.abc import Iterable

from drift_spark.config.model import Config

_SECRET_OPTION_PATTERN = re.compile(r"secret|password|token|credential|key|sas|auth", re.IGNORECASE)
_MIN_SECRET_LENGTH = 4
"""Redacting a shorter value, of an option such as `partitionKey`, would also replace parts of ordinary words."""
_URL_CREDENTIALS_PATTERN = re.compile(r"(?<=://)[^\s/:@]+:[^\s@]+@")
_URL_QUERY_PATTERN = re.compile(r"(://[^\s?]*)\?\S*=\S*")


def collect_secrets(config: Config) -> list[str]:
    """Return the values of reader and storage options with credential-like names, and the URLs of all channels."""
    options: list[tuple[str, str]] = []
    for source in config.sources:
        options.extend(source.options.items())
    if config.store.storage_options:
        options.extend(config.store.storage_options.items())
    option_secrets = [value for key, value in options if _SECRET_OPTION_PATTERN.search(key)]
    channel_urls = [channel.read_secret_url() for channel in config.notify]
    return option_secrets + channel_urls


def redact_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """Replace `secrets`, and the credentials and query string of any URL in `text`, with ***."""
    for secret in secrets:
        if len(secret) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, "***")
    text = _URL_CREDENTIALS_PATTERN.sub("***@", text)
    return _URL_QUERY_PATTERN.sub(r"\1?***", text)


def remove_url_credentials(url: str) -> str:
    """Remove the credentials and the query string of `url`. It may be the output of `redact_secrets`."""
    return redact_secrets(url).replace("***@", "").removesuffix("?***")
