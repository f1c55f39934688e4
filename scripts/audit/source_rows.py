"""Select source rows by day and segment, and look up the definitions that the baseline stores."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from drift_spark.core.privacy.digests import PrivacyPolicy
from scripts.audit.monitors import MonitorRecord
from scripts.audit.quantities import Quantity

DAY_COLUMN = "_day"
HOUR_COLUMN = "_hour"
_POOLED_SEGMENT = "(other)"
_NAME_COLUMNS = {"results": "feature", "performance": "metric", "joint_drift": "method"}
_OUTLIER_NOTE = re.compile(r"has (?:an outlier window|outlier windows), (?P<days>.*?), in (?P<subjects>.*)\. ")


class Segment(NamedTuple):
    key: str | None = None
    value: str | None = None

    @classmethod
    def from_row(cls, row: Any) -> "Segment":
        return cls(*(None if pd.isna(text) else text for text in (row.segment_key, row.segment_value)))


WHOLE_TABLE = Segment()


class SourceRows:
    """The rows of a `MonitorRecord`. A day is a naive timestamp of local midnight."""

    def __init__(self, record: MonitorRecord) -> None:
        self.record = record
        self.zone = record.settings.get("timezone", "UTC")
        times = record.rows[record.settings["timestamp"]]
        if times.dt.tz is not None:
            times = times.dt.tz_convert(self.zone).dt.tz_localize(None)
        # Object columns are faster than Arrow strings in small selections.
        rows = record.rows.astype(dict.fromkeys(record.rows.select_dtypes("str"), object))
        self._rows = rows.assign(**{DAY_COLUMN: times.dt.normalize(), HOUR_COLUMN: times.dt.hour})
        self.days: list[pd.Timestamp] = sorted(self._rows[DAY_COLUMN].unique())
        """The days that have rows."""
        start, end = (pd.Timestamp(record.settings["reference"][bound]) for bound in ("start", "end"))
        self.reference_days = [day for day in self.days if start <= day < end]
        self._indices_by_segment: dict[Segment, dict[pd.Timestamp, np.ndarray]] = {}
        self._daily_series: dict[tuple[Quantity, str, Segment], pd.Series] = {}
        self._stored_indices: dict[str, dict[tuple[object, ...], int]] = {}
        self._digests_by_feature: dict[str, pd.Series] = {}
        self._bins_by_feature: dict[str, dict[object, int]] = {}

    def get_day(self, instant: pd.Timestamp) -> pd.Timestamp:
        return instant.tz_convert(self.zone).tz_localize(None)

    def list_earlier_days(self, day: pd.Timestamp) -> list[pd.Timestamp]:
        return self.days[: bisect.bisect_left(self.days, day)]

    def select_rows(self, days: Iterable[pd.Timestamp], segment: Segment = WHOLE_TABLE) -> pd.DataFrame:
        return self._rows.take(self._find_row_indices(days, segment))

    def select_values(self, column: str, days: Iterable[pd.Timestamp], segment: Segment = WHOLE_TABLE) -> pd.Series:
        return self._rows[column].take(self._find_row_indices(days, segment))

    def match_segment(self, rows: pd.DataFrame, segment: Segment) -> pd.Series:
        if segment.key is None:
            return pd.Series(True, index=rows.index)
        if segment.value is None:
            return rows[segment.key].isna()
        if segment.value != _POOLED_SEGMENT:
            return rows[segment.key] == segment.value
        baselines = self.record.tables["baselines"]
        return ~rows[segment.key].isin(baselines.segment_value[baselines.segment_key == segment.key])

    def compute_daily_series(self, quantity: Quantity, feature: str, segment: Segment) -> pd.Series:
        """Return `quantity` by day, for the days on which it is defined."""
        key = (quantity, feature, segment)
        if key not in self._daily_series:
            indices = self._find_row_indices(self.days, segment)
            values = self._rows[feature].take(indices)
            self._daily_series[key] = quantity.compute_by_day(values, self._rows[DAY_COLUMN].take(indices)).dropna()
        return self._daily_series[key]

    def list_normal_reference_days(self, subject_pattern: str) -> list[pd.Timestamp]:
        """Return the reference's days, without those that a run's note names as outliers in a matching subject."""
        outlier_labels = set()
        for note in self._outlier_notes:
            if re.search(subject_pattern, note["subjects"]):
                outlier_labels.update(re.findall(r"\d{4}-\d\d-\d\d", note["days"]))
        return [day for day in self.reference_days if f"{day:%F}" not in outlier_labels]

    def get_baseline(self, feature: str) -> Any:
        """Return the feature's whole-table row of `baselines`. The audit uses its definitions, and not its counts."""
        return self._baseline_by_feature[feature]

    def get_result(self, day: pd.Timestamp, segment: Segment, feature: str) -> Any:
        return self.get_stored_row("results", day, segment, feature)

    def get_stored_row(self, table_name: str, day: pd.Timestamp, segment: Segment, name: str) -> Any:
        """Return the row of a table in _NAME_COLUMNS for a feature, a metric or a method."""
        table = self.record.tables[table_name]
        if table_name not in self._stored_indices:
            key_columns = ["window_start", _NAME_COLUMNS[table_name], "segment_key", "segment_value"]
            keys = table.reindex(columns=key_columns).astype(object)
            keys = keys.where(keys.notna(), None).itertuples(index=False, name=None)
            self._stored_indices[table_name] = {key: index for index, key in enumerate(keys)}
        return table.iloc[self._stored_indices[table_name][(day.tz_localize(self.zone), name, *segment)]]

    def get_breaks_by_day(self, feature: str) -> dict[pd.Timestamp, list[dict[str, Any]]]:
        """Return the stored findings of the open breaks in `feature`, in any segment, for the days that have one."""
        return self._breaks_by_feature[feature]

    def resolve_labels(self, feature: str, labels: Iterable[str]) -> list[object]:
        """Return the source values that category `labels` stand for. The product's digests identify private values."""
        if feature not in self._digests_by_feature:
            policy = PrivacyPolicy(self.record.tables["baselines"].digest_key.dropna().iloc[0])
            values = self._rows[feature].dropna().unique()
            self._digests_by_feature[feature] = pd.Series([policy.compute_digest(str(v)) for v in values], values)
        digests = self._digests_by_feature[feature]
        labels = list(labels)
        return digests.index[digests.isin(labels) | digests.index.astype(str).isin(labels)].tolist()

    def assign_bins(self, feature: str, values: pd.Series) -> np.ndarray:
        """Return the index of each value's PSI bin. The last bin holds the missing values."""
        baseline = self.get_baseline(feature)
        if baseline.kind == "numeric":
            bins = np.searchsorted(baseline.edges, values, side="right")
        else:
            bins = values.map(self._get_bin_by_value(feature)).fillna(len(baseline.categories)).to_numpy(int)
        return np.where(values.isna(), self._count_bins(feature) - 1, bins)

    def compute_bin_proportions(self, feature: str, values: pd.Series) -> np.ndarray:
        counts = np.bincount(self.assign_bins(feature, values), minlength=self._count_bins(feature))
        return counts / max(counts.sum(), 1)

    def _count_bins(self, feature: str) -> int:
        baseline = self.get_baseline(feature)
        return len(baseline.edges if baseline.kind == "numeric" else baseline.categories) + 2

    def _get_bin_by_value(self, feature: str) -> dict[object, int]:
        if feature not in self._bins_by_feature:
            bin_by_value = {}
            for index, label in enumerate(self.get_baseline(feature).categories):
                bin_by_value |= dict.fromkeys(self.resolve_labels(feature, [label]), index)
            self._bins_by_feature[feature] = bin_by_value
        return self._bins_by_feature[feature]

    def _find_row_indices(self, days: Iterable[pd.Timestamp], segment: Segment) -> np.ndarray:
        if segment not in self._indices_by_segment:
            segment_days = self._rows[DAY_COLUMN].where(self.match_segment(self._rows, segment))
            self._indices_by_segment[segment] = segment_days.groupby(segment_days).indices
        indices_by_day = self._indices_by_segment[segment]
        return np.concatenate([np.empty(0, int), *(indices_by_day[day] for day in days if day in indices_by_day)])

    @cached_property
    def _baseline_by_feature(self) -> dict[str, Any]:
        baselines = self.record.tables["baselines"]
        return {row.feature: row for row in baselines[baselines.segment_key.isna()].itertuples()}

    @cached_property
    def _breaks_by_feature(self) -> dict[str, dict[pd.Timestamp, list[dict[str, Any]]]]:
        breaks_by_feature = defaultdict(dict)
        for row in self.record.tables["results"].dropna(subset="findings").itertuples():
            for finding in row.findings:
                if finding["since"] is not None:
                    breaks_by_feature[finding["feature"]].setdefault(self.get_day(row.window_start), []).append(finding)
        return breaks_by_feature

    @cached_property
    def _outlier_notes(self) -> list[re.Match[str]]:
        notes = self.record.tables["runs"].notes.explode().dropna()
        return [match for note in notes if (match := _OUTLIER_NOTE.search(note))]
