"""Personal data in a source must not reach the store, reports, notifications or logs."""

import logging
import re

import numpy as np
import pytest

from drift_spark.core.privacy.digests import DIGEST_PATTERN
from tests.digests import compute_hash_prefix, count_phone_candidates, list_digests
from tests.stores import (
    create_memory_monitor,
    create_test_monitor,
    dump_store_text,
    extract_report_text,
    generate_days,
    read_store_table,
    write_source_file,
)
from tests.webhook import WEBHOOK_CHANNELS

PERSON_COUNT = 20_000
FREQUENT_PERSON_ID = 7
LAST_DAY = 12


def add_personal_columns(rows):
    """Add columns of personal data. One person has 40% of the rows of `LAST_DAY`."""
    rng = np.random.default_rng(0)
    is_frequent_person = (rows.ts.dt.day == LAST_DAY + 1) & (rows.index % 5 < 2)
    person_ids = np.where(is_frequent_person, FREQUENT_PERSON_ID, rng.integers(0, PERSON_COUNT, len(rows)))
    social_security_numbers = np.random.default_rng(1).integers(10**8, 9 * 10**8, PERSON_COUNT)[person_ids]
    return rows.assign(
        email=[f"person{i}@example.org" for i in person_ids],
        name=[f"Person {i}" for i in person_ids],
        ssn=[f"{number // 10**6}-{number // 10**4 % 100:02}-{number % 10**4:04}" for number in social_security_numbers],
        reference_number=social_security_numbers,
        postcode=[f"PC{i % 400}" for i in person_ids],
        colour=np.where(is_frequent_person, "call +44 20 7946 0958", rows.colour),
        phone=[f"{number // 10**4:03}-{number % 10**4:04}" for number in rng.integers(2 * 10**6, 10**7, len(rows))],
        # On the last day, two columns with few values hold a different secret in each of some rows.
        plan=np.where(
            is_frequent_person, [f"Secret {i}" for i in rows.index], rng.choice(["free", "pro", "team"], len(rows))
        ),
        shop=np.where(is_frequent_person & (rows.index % 5 == 0), [f"Secret {i}" for i in rows.index], rows.shop),
    )


def read_digest_key(directory):
    return read_store_table(directory, "baselines").digest_key.dropna().iloc[0]


def assert_phone_numbers_stay_ambiguous(directory, phone_numbers, stored_text):
    """List the candidates of each stored phone number, with the store's own key."""
    assert not set(re.findall(r"\d{3}-\d{4}", stored_text)) & set(phone_numbers)
    assert {len(label) for label in re.findall(r"#\w+", stored_text)} == {len("#h3fa9")}
    labels = read_store_table(directory, "baselines").query("feature == 'phone'").cell_categories.iloc[0]
    digests = list_digests(read_digest_key(directory))
    prefixes = [digests.index(label) for label in labels]
    assert len(prefixes) >= 30
    assert set(prefixes) <= set(map(compute_hash_prefix, phone_numbers))
    assert count_phone_candidates().min() >= 100
    # Nearly all numbers are tied at one row. Those that were kept must not be the lowest.
    lowest_prefixes = set(map(compute_hash_prefix, sorted(phone_numbers)[:100]))
    assert len(lowest_prefixes & set(prefixes)) < 5


@pytest.fixture(scope="module")
def rows():
    return add_personal_columns(generate_days(0, LAST_DAY + 1))


def test_no_output_contains_a_personal_value(tmp_path, rows, hook, caplog):
    caplog.set_level(logging.DEBUG, logger="drift_spark")
    write_source_file(tmp_path, "all", rows)
    settings = {"notify": WEBHOOK_CHANNELS, "segments": ["name", "shop"], "binning": {"segment_values": 3}}
    settings["show_values"] = ["postcode"]
    settings["features"] = [name for name in rows if name != "ts"]
    monitor = create_memory_monitor(tmp_path, today=LAST_DAY + 1, **settings)
    summary = monitor.run()

    outputs = [
        dump_store_text(tmp_path),
        extract_report_text(monitor.report()),
        str(hook.received),
        caplog.text,
        repr(summary),
    ]
    rows[rows.ts.dt.day == LAST_DAY + 1].to_parquet(tmp_path / "batch.parquet", index=False)
    outputs.append(repr(monitor.gate(tmp_path / "batch.parquet")))
    for text in outputs:
        assert not any(fragment in text for fragment in ("@example.org", "Person ", "7946 0958", "Secret"))
        assert not any(number in text for number in rows.ssn.value_counts().index[:100])
    marks = read_store_table(tmp_path, "baselines").query("feature == 'reference_number'").cell_marks.iloc[0]
    assert not set(marks) & set(rows.reference_number)
    assert "PC7" in outputs[0]
    assert "new_category" in set(read_store_table(tmp_path, "alerts").query("feature == 'plan'").kind)
    assert_phone_numbers_stay_ambiguous(tmp_path, rows.phone, outputs[0])

    results = read_store_table(tmp_path, "results")
    last_results = results[results.window_start == results.window_start.max()]
    assert last_results.query("feature == 'email' and segment_key.isna()").status.tolist() == ["drift"]
    segment_baselines = read_store_table(tmp_path, "baselines").query("feature == 'x' and segment_key == 'name'")
    reference_names = rows[rows.ts.dt.day <= 10].name
    rows_by_prefix = reference_names.map(compute_hash_prefix).value_counts()
    digests = list_digests(read_digest_key(tmp_path))
    private_segments = segment_baselines[segment_baselines.segment_value.str.startswith("#", na=False)]
    assert len(private_segments) == 3
    for segment in private_segments.itertuples():
        assert segment.n_rows == rows_by_prefix[digests.index(segment.segment_value)]


@pytest.mark.usefixtures("memory_store")
def test_find_returns_the_rows_of_the_digest_in_an_alert(spark, tmp_path, rows):
    write_source_file(tmp_path, "all", rows)
    create_memory_monitor(tmp_path, LAST_DAY + 1, features=["email"]).run()
    monitor = create_test_monitor(spark, tmp_path, LAST_DAY + 1, features=["email"])
    message = read_store_table(tmp_path, "alerts").query("feature == 'email'").message.iloc[0]
    matching_rows = monitor.find("email", DIGEST_PATTERN.search(message)[0], limit=1000)
    frequent_row_count = (rows.name == f"Person {FREQUENT_PERSON_ID}").sum()
    expected_emails = [f"person{FREQUENT_PERSON_ID}@example.org"] * frequent_row_count
    assert [row["email"] for row in matching_rows[:frequent_row_count]] == expected_emails
    with pytest.raises(Exception, match="is not a digest"):
        monitor.find("email", "person7@example.org")
