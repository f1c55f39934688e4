"""Redaction on read of a format 2 store that the released commit wrote, with some of its labels replaced."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import pytest

from drift_spark.config.model import StoreConfig
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.privacy.digests import DIGEST_PATTERN, ERASED, compute_category_hash
from drift_spark.store.readers.delta_rs_reader import DeltaRsReader
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import ALERTS, BASELINES, RESULTS
from drift_spark.store.tables.baselines import BaselineRepository
from drift_spark.store.tables.scored_windows import ScoredWindowRepository
from tests import format_2


class ReplacingReader(TableReader):
    """Wrapper around `reader` that replaces text in the JSON of each row."""

    def __init__(self, reader, replacements):
        self.config = reader.config
        self.monitor = reader.monitor
        self.reader = reader
        self.replacements = replacements

    def read_table(self, table, columns=None, where=()):
        return self.replace_text(self.reader.read_table(table, columns, where))

    def count_by(self, table, by, where=()):
        return self.replace_text(self.reader.count_by(table, by, where))

    def replace_text(self, rows):
        text = json.dumps(rows.to_pylist())
        for old, new in self.replacements.items():
            text = text.replace(old, new)
        return pa.Table.from_pylist(json.loads(text), rows.schema)


@pytest.fixture(scope="module")
def format_2_reader(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_2")
    format_2.unpack_store(directory)
    return DeltaRsReader(StoreConfig(path=str(directory / "store")), "callers")


def encrypt_hash(format_2_reader, value_hash):
    """Return the digest that format 2 gave to a hash."""
    key = format_2_reader.read_table(BASELINES, ["digest_key"])["digest_key"].drop_null()[0].as_py()
    left, right = divmod(value_hash, 2**26)
    for round_index in range(10):
        mixed = hashlib.blake2b(f"{round_index}:{right}".encode(), key=key.encode(), digest_size=4).digest()
        left, right = right, left ^ (int.from_bytes(mixed, "big") % 2**26)
    return f"#{right << 26 | left:013x}"


def read_counts(reader):
    """Return the newest baseline and the stored counts of its windows."""
    redacting_reader = RedactingReader(reader)
    baseline = BaselineRepository(None, redacting_reader, None).newest.baseline
    scored_windows = ScoredWindowRepository(None, redacting_reader, Calendar("1d", "UTC"))
    return baseline, scored_windows.read_counts(list(scored_windows.entries), baseline)


def test_values_whose_digests_now_collide_are_counted_together(format_2_reader):
    replacements = {}
    for first, second in (format_2.AGENTS, ("first@example.org", "second@example.org")):
        second_digest = encrypt_hash(format_2_reader, compute_category_hash(second))
        replacements[second_digest] = encrypt_hash(format_2_reader, compute_category_hash(first) ^ 1)
    colliding_reader = ReplacingReader(format_2_reader, replacements)
    separate_baseline, separate_counts = read_counts(format_2_reader)
    baseline, counts = read_counts(colliding_reader)

    assert len(separate_baseline.segments) == 3
    assert len(baseline.segments) == 2
    assert counts.rows[:, 1].tolist() == separate_counts.rows[:, 1:].sum(axis=1).tolist()
    email_index = [bin_spec.name for bin_spec in baseline.bin_specs].index("email")
    email_labels = baseline.bin_specs[email_index].categories
    first_cell, second_cell = [index for index, label in enumerate(email_labels) if label != "none"]
    for merged, separate in (
        (baseline.reference[email_index], separate_baseline.reference[email_index]),
        (baseline.calibration.cells[email_index], separate_baseline.calibration.cells[email_index]),
        (counts.cells[email_index], separate_counts.cells[email_index]),
    ):
        expected = separate[..., 1, :] + separate[..., 2, :]
        expected[..., first_cell] += expected[..., second_cell]
        expected[..., second_cell] = 0
        np.testing.assert_array_equal(merged[..., 1, :], expected)

    privacy = RedactingReader(colliding_reader).privacy
    digest = privacy.compute_digest(format_2.AGENTS[0])
    results = RedactingReader(colliding_reader).read_table(RESULTS, ["segment_value"])
    stored_labels = results["segment_value"].drop_null().to_pylist()
    assert set(stored_labels) == {digest, f"{digest}-2", privacy.compute_digest(format_2.NEW_AGENT)}


def test_a_rare_new_value_stored_in_plaintext_is_redacted(format_2_reader):
    digest = encrypt_hash(format_2_reader, compute_category_hash("third@example.org"))
    replacements = {digest: "Ada Lovelace", 'Lovelace", "n_rows": 250': 'Lovelace", "n_rows": 1'}
    replacements['Lovelace", "n_rows": 238'] = 'Lovelace", "n_rows": 1'  # The revision in results_history.
    plaintext_reader = ReplacingReader(format_2_reader, replacements)
    for table in (RESULTS, ALERTS):
        assert "Ada Lovelace" in str(plaintext_reader.read_table(table).to_pylist())
        assert "Ada Lovelace" not in str(RedactingReader(plaintext_reader).read_table(table).to_pylist())
    frequent_value_reader = RedactingReader(ReplacingReader(format_2_reader, {digest: "n/a"}))
    assert "'n/a'" in str(frequent_value_reader.read_table(ALERTS)["message"].to_pylist())


def test_categories_that_only_won_a_tie_by_sort_order_are_erased():
    class PhoneBaselineReader(TableReader):
        config = None
        monitor = "callers"

        def read_table(self, table, columns=None, where=()):
            metadata = {"comparable": {}, "recipe": {}, "default_features": [], "families": {}, "segments": []}
            metadata |= dict.fromkeys(["source_columns", "date_partition", "reference_span", "scoring_start"])
            metadata |= {"calibration_windows": [], "calibrated_on_reference": True}
            row = {"feature": "phone", "kind": "categorical", "long_tail": True, "terms": json.dumps(metadata)}
            row |= {"cell_categories": ["555-0187", "200-0003", "200-0011"], "cell_counts": [40, 1, 1, 5000, 0]}
            schema = pa.schema([(name, table.column_types[name].arrow) for name in columns])
            return pa.Table.from_pylist([row] if table is BASELINES else [], schema)

        def count_by(self, table, by, where=()):
            return self.read_table(table, by).slice(0, 0)

    baselines = RedactingReader(PhoneBaselineReader()).read_table(BASELINES, ["cell_categories"])
    labels = baselines["cell_categories"][0].as_py()
    assert DIGEST_PATTERN.fullmatch(labels[0])
    assert labels[1:] == [ERASED, ERASED]
