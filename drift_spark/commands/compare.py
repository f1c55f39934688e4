"""Compares two DataFrames in one call, with the code that scores windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from drift_spark.config.model import AlertsConfig, BinningConfig
from drift_spark.core.baseline import Baseline
from drift_spark.core.calendar.windows import ALL_TIME, Calendar
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE, Counts
from drift_spark.core.errors import ConfigError
from drift_spark.core.findings import Finding
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.detection.detector import DriftDetector
from drift_spark.detection.diagnosis.messages import SKEW_MESSAGE_PREFIX
from drift_spark.pipeline.context.baseline_settings import list_unsupported_column_errors
from drift_spark.pipeline.drift.detection import fetch_value_profiles, run_detection_stages
from drift_spark.pipeline.drift.window_counts import invalidate_changed_column
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import create_frame_source
from drift_spark.store.tables.result_rows import build_result_rows

_DISPLAYED_COLUMNS = ["feature", "status", "psi", "threshold", "band", "js_distance", "ks", "missing_rate"]
_OMITTED_COLUMNS = [
    "window",
    "segment_key",
    "segment_value",
    "cell_counts",
    "calibrated",
    "psi_recent",
    "recent_shares",
]
"""The columns of `results` that are internal, or have no meaning without segments and a history of windows."""


@dataclass(frozen=True, repr=False)
class Comparison:
    table: Any
    """A pandas DataFrame with a row per feature, highest PSI first: the columns of `results`, and `message`."""

    @property
    def drifted(self) -> list[str]:
        return list(self.table.feature[self.table.status == "drift"])

    def __repr__(self) -> str:
        return str(self.table[_DISPLAYED_COLUMNS].to_string(index=False, na_rep="", float_format="{:.3f}".format))

    def _repr_html_(self) -> str:
        style = self.table[[*_DISPLAYED_COLUMNS, "message"]].style.hide()
        style = style.format(precision=3, na_rep="", escape="html")
        style = style.bar(["psi"], color="#f2b36d", vmin=0, vmax=1)
        style = style.set_properties(["message"], **{"text-align": "left"})
        return str(style.to_html())


def compare(
    reference: DataFrame,
    current: DataFrame,
    features: Sequence[str] | None = None,
    *,
    categorical: Sequence[str] = (),
    bins: int = 10,
    show_values: Sequence[str] = (),
) -> Comparison:
    """Compare `current` with `reference`, without a store or a config.

    `features` defaults to every column that is not a time. There is no history of windows to calibrate on, so the
    thresholds allow for sampling noise only.
    """
    reference_source = create_frame_source(reference)
    current_source = create_frame_source(current)
    names = list(features or [field.name for field in reference_source.fields if field.type_category != "time"])
    problems = list_unsupported_column_errors(reference_source, "features", names)
    problems += list_unsupported_column_errors(reference_source, "categorical", categorical)
    if problems:
        raise ConfigError(*problems)
    row_count = reference.count()
    if not (names and row_count):
        raise ConfigError("The reference has no rows, or no column of numbers, text or booleans")

    reference_rows = ReferenceRows(reference_source, None, row_count)
    bin_specs = reference_rows.fit_bin_specs(dict.fromkeys(names, "feature"), categorical, BinningConfig(bins=bins))
    privacy = PrivacyPolicy(allowed_columns=frozenset(map(str.lower, show_values)))
    privacy = privacy.with_long_tails(reference_rows.find_long_tailed_columns())
    reference_privacy = privacy.with_private_values(reference_rows.find_private_values())
    bin_specs = [reference_privacy.mask_bin_spec(bin_spec) for bin_spec in bin_specs]

    request = CountRequest([ALL_TIME], bin_specs, privacy=privacy)
    reference_cells = [cells[0] for cells in create_scanner(reference_source).count_cells(request).cells]
    empty_history = Counts.empty([], 1, bin_specs)
    baseline = Baseline(bin_specs, [WHOLE_TABLE], reference_cells, empty_history, calibrated_on_reference=False)

    # All rows of `current` form one arbitrary window.
    calendar = Calendar("1d", "UTC")
    scanned = create_scanner(current_source).count_cells(request)
    template = Counts.empty([calendar.get_window_at(0)], 1, bin_specs)
    counts = Counts(template.windows, scanned.row_counts, scanned.cells, template.state, template.details)
    for feature_index, bin_spec in enumerate(bin_specs):
        reference_type = reference_source.get_type_category(bin_spec.name)
        invalidate_changed_column(counts, 0, feature_index, current_source.schema_groups, bin_spec, reference_type, 0)

    settings = AlertsConfig()
    detector = DriftDetector(baseline, settings, calendar)
    fetch_profiles = partial(fetch_value_profiles, current_source, bin_specs, privacy)
    detection = run_detection_stages(detector, counts, empty_history, fetch_profiles)
    result_rows = build_result_rows(baseline, counts, detection, np.ones((1, 1), dtype=bool), settings.epsilon)
    table = result_rows.drop_columns(_OMITTED_COLUMNS).to_pandas()
    table["message"] = [_join_messages(detection.findings, feature) for feature in table.feature]
    return Comparison(table.sort_values("psi", ascending=False, na_position="first", ignore_index=True))


def _join_messages(findings: Sequence[Finding], feature: str) -> str:
    messages = [finding.message for finding in findings if finding.feature == feature]
    return " ".join(message.removeprefix(SKEW_MESSAGE_PREFIX) for message in messages)
