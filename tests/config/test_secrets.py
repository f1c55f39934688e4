"""Removal of credentials from a source's URL."""

import pytest

from drift_spark.config.secrets import redact_secrets, remove_url_credentials


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3a://user:password@bucket/events?signature=abc", "s3a://bucket/events"),
        ("abfss://container@account/events", "abfss://container@account/events"),
        ("/data/part-?.csv", "/data/part-?.csv"),
    ],
)
def test_a_url_and_its_redacted_form_give_the_same_location(url, expected):
    assert remove_url_credentials(url) == expected
    assert remove_url_credentials(redact_secrets(url)) == expected
