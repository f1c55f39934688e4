import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drift_spark.core.bins import build_categorical_bin_spec
from drift_spark.core.columns.text_format import compute_spark_hash, truncate_category
from drift_spark.core.counts import Segment
from drift_spark.core.privacy.digests import (
    DIGEST_PATTERN,
    PrivacyPolicy,
    compute_category_hash,
    contains_personal_data,
    redact_personal_data,
)
from drift_spark.core.privacy.identifiers import is_identifier_column, round_long_number, round_long_quantiles
from drift_spark.core.privacy.private_values import find_private_reference_values, find_private_window_values
from tests.digests import find_colliding_values

PERSONAL_VALUES = [
    "ada@example.org",
    "Ada <ada.l+x@mail.example.co.uk>",
    "+33 6 12 34 56 78",
    "+45 2012 3456",
    "(212) 555-0187",
    "212.555.0187",
    "555-0187",
    "555-1000",
    "212-500-1000",
    "(212) 500-1000",
    "+49 30000-50000",
    "01000-200000",
    "98765-43210",
    "30127-58841",
    "tel:2125550187",
    "4111 1111 1111 1111",
    "4111111111111111",
    "078-05-1120",
    "123.456.789-09",
    "QQ 12 34 56 C",
    "12345678Z",
    "DE89370400440532013000",
]
NON_PERSONAL_VALUES = [
    "EWR",
    "N14228",
    "2024-01-31",
    "2024-01-31 10:00:00",
    "31.01.2024 10",
    "0.123456789",
    "v1.2.3",
    "75001",
    "a@b",
]


@pytest.mark.parametrize("value", PERSONAL_VALUES)
def test_a_value_that_matches_a_personal_data_pattern_is_masked_in_any_column(value):
    assert DIGEST_PATTERN.fullmatch(PrivacyPolicy().mask_value("colour", value))
    assert PrivacyPolicy(allowed_columns=frozenset({"colour"})).mask_value("Colour", value) == value


@pytest.mark.parametrize("value", NON_PERSONAL_VALUES)
def test_other_values_are_masked_only_in_a_long_tail_column(value):
    assert not contains_personal_data(value)
    assert DIGEST_PATTERN.fullmatch(PrivacyPolicy().with_long_tails(["Name"]).mask_value("name", value))


@pytest.mark.parametrize(
    "label",
    [
        "30000-50000",
        "100000-150000",
        "100-1000",
        "500-1000",
        "800-1200",
        "30.000-50.000",
        "30 000-50 000",
        "30001-50000",
        "30000-49999",
        "125000-175000",
        "1000000-5000000",
        "$30000-50000",
        "30000-50000 EUR",
        "30000.0-50000.0",
        "03_30000-50000",
    ],
)
def test_a_numeric_range_label_is_not_masked(label):
    assert PrivacyPolicy().mask_value("income", label) == label
    assert PrivacyPolicy().mask_value("credit_card_limit", label) == label


def test_a_range_like_value_is_private_only_among_phone_numbers():
    assert find_private_reference_values({"550-1000": 90, "555-0187": 80, "555-0142": 70}) == {"550-1000"}
    assert find_private_reference_values({"100-1000": 90, "1000-5000": 80, "ada@example.org": 1}) == set()
    known_labels = [PrivacyPolicy().compute_digest(number) for number in ("555-0187", "555-0142")]
    assert find_private_window_values({"550-1000": 90}, known_labels) == {"550-1000"}


def test_seven_digits_are_private_in_a_column_that_is_named_like_a_phone():
    assert DIGEST_PATTERN.fullmatch(PrivacyPolicy().mask_value("home_phone", "5550187"))
    assert PrivacyPolicy().mask_value("product", "5550187") == "5550187"


@pytest.mark.parametrize(
    ("row_counts", "expected_public"),
    [
        ({f"Name {i}": 1 for i in range(258)}, set()),
        ({"Ada Lovelace": 1, "Alan Turing": 2}, set()),
        ({f"key-{i}": 40 for i in range(100)}, set()),
        ({"Name 0": 400} | {f"Name {i}": 1 for i in range(1, 30)}, set()),
        ({"n/a": 200, "Red ": 100} | {f"Name {i}": 1 for i in range(200)}, {"n/a", "Red "}),
        ({"N/A": 1}, {"N/A"}),
        ({"east": 5, "Ada Lovelace": 1}, {"east"}),
        ({f"shop {i}": 20 for i in range(30)}, {f"shop {i}" for i in range(30)}),
    ],
)
def test_a_windows_counts_decide_which_new_values_are_private(row_counts, expected_public):
    assert set(row_counts) - find_private_window_values(row_counts, ["red", "green", "blue"]) == expected_public


def test_names_in_a_few_rows_of_the_reference_are_private():
    colours = {"red": 14_000, "green": 9000, "violet": 1}
    names = {f"Name {i}": 1 for i in range(200)}
    assert find_private_reference_values(colours) == set()
    assert find_private_reference_values(colours | names) == {"violet", *names}


@given(st.text())
def test_a_label_stands_for_a_hash_range_that_holds_its_value(value):
    privacy = PrivacyPolicy("one key")
    assert compute_category_hash(value) in privacy.get_hash_range(privacy.mask_value("c", value))
    assert compute_category_hash(value) in privacy.get_hash_range(privacy.compute_digest(value))


def test_keys_give_different_digests_for_the_same_hash_range():
    first_policy = PrivacyPolicy("one key")
    second_policy = PrivacyPolicy("another")
    first_digest = first_policy.compute_digest("555-0187")
    second_digest = second_policy.compute_digest("555-0187")
    assert first_digest != second_digest
    assert first_policy.get_hash_range(first_digest) == second_policy.get_hash_range(second_digest)


def test_values_that_share_a_digest_share_a_cell_and_a_segment():
    first, second = find_colliding_values()
    privacy = PrivacyPolicy()
    bin_spec = privacy.mask_bin_spec(build_categorical_bin_spec("caller", [first, "none", second]))
    assert bin_spec.categories == (privacy.compute_digest(second), "none")
    assert bin_spec.top_category_count == 2
    segments = privacy.label_segments(Segment("caller", value) for value in (first, None, second))
    assert segments == [Segment("caller", privacy.compute_digest(second)), Segment("caller", None)]


def test_a_masked_truncated_value_does_not_contain_its_full_hash():
    value = "x" * 200 + " call 555-0187"
    privacy = PrivacyPolicy()
    label = privacy.mask_value("note", truncate_category(value))
    assert label == "x" * 160 + "..." + privacy.compute_digest(truncate_category(value))
    assert f"{compute_spark_hash(value):X}" not in label
    assert privacy.mask_stored_value("note", label) == label


def test_redacting_an_error_message_keeps_its_file_path():
    path = "abfss://box@account.dfs.core.windows.net/20240131120000/part-1704067200123.parquet"
    assert redact_personal_data(f"{path} holds 'ada@example.org' and 078-05-1120.") == f"{path} holds '***' and ***."


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("id", np.arange(100) + 1234567890123456780.0, True),
        ("number", [4111111111111111.0, 5500000000000004.0, 4012888888881881.0], True),
        ("ssn", np.linspace(1e8, 8e8, 101), True),
        ("caller", [2125550187.0] * 50 + [2125550142.0] * 50, True),
        ("revenue", np.linspace(1e8, 8e8, 101), False),
        ("phone_calls", np.arange(100.0), False),
        ("amount", [*range(90), *[2.0**63] * 10], False),
    ],
)
def test_numeric_identifier_columns_are_detected(name, values, expected):
    assert is_identifier_column(name, list(values), typed_as_integers=True) == expected


def test_a_profile_keeps_four_digits_of_a_seven_digit_number():
    rounded = [round_long_number(number) for number in (5550187.0, 9999999.0, 555018.0)]
    assert rounded == [5550000.0, 9999999.0, 555018.0]


@pytest.mark.parametrize(("low", "high"), [(2 * 10**9, 9 * 10**9), (2 * 10**6, 10**7), (5_500_000, 5_600_000)])
def test_rounded_quantiles_reveal_no_long_number(low, high):
    prefixes = np.random.default_rng(0).integers(low // 10, high // 10, 101)
    numbers = np.sort(prefixes * 10 + 7).astype(float).tolist()
    rounded = round_long_quantiles(numbers)
    assert not set(rounded) & set(numbers)
    assert all(edge % 100 == 0 for edge in rounded)
    assert rounded == pytest.approx(numbers, rel=1e-3)
    assert rounded[0] <= numbers[0]
    assert numbers[-1] <= rounded[-1]
