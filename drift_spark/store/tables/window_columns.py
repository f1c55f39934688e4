"""Convert a window's detection result and details to and from the columns of its first row in `results`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from drift_spark.core.counts import Segment, SimilarColumn, ValueProfile, WindowDetails
from drift_spark.core.evidence import parse_evidence
from drift_spark.core.findings import Finding
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.store.readers.redacting_reader import redact_alert_message

Row = Mapping[str, Any]
DETECTION_COLUMNS = ("judged_segments", "findings")
DETAIL_COLUMNS = ("added_columns", "new_types", "new_segments", "value_profiles", "similar_columns")


@dataclass(frozen=True)
class WindowDetectionResult:
    """The outcome of the checks for one window. It is committed with the window's rows."""

    evaluated_segments: Sequence[Segment]
    """The segments that had enough rows."""
    findings: Sequence[Finding]


def detection_result_to_columns(detection_result: WindowDetectionResult) -> dict[str, Any]:
    findings = [
        vars(finding) | {"segment_key": finding.segment.key, "segment_value": finding.segment.value}
        for finding in detection_result.findings
    ]
    return {"judged_segments": list(detection_result.evaluated_segments), "findings": findings}


def parse_detection_result(row: Row, privacy: PrivacyPolicy) -> WindowDetectionResult:
    """Parse the DETECTION_COLUMNS of `row`, masking private values."""
    evaluated_segments = [privacy.mask_stored_segment(**segment) for segment in row["judged_segments"]]
    findings = [_parse_finding(row["window_start"], struct, privacy) for struct in row["findings"]]
    return WindowDetectionResult(evaluated_segments, findings)


def details_to_columns(details: WindowDetails) -> dict[str, Any]:
    return {
        "added_columns": details.added_columns,
        "new_types": list(details.new_types.items()),
        "similar_columns": [(feature, *column) for feature, column in details.similar_columns.items()],
        "new_segments": [(*segment, row_count) for segment, row_count in details.new_segments],
        "value_profiles": [_profile_to_struct(name, profile) for name, profile in details.value_profiles.items()],
    }


def _profile_to_struct(feature: str, profile: ValueProfile) -> tuple[Any, ...]:
    return (
        feature,
        profile.quantiles,
        profile.values,
        profile.point_masses,
        profile.rounded,
        profile.finite_count,
        profile.respelled_count,
    )


def parse_window_details(row: Row, privacy: PrivacyPolicy) -> WindowDetails:
    """Parse the DETAIL_COLUMNS of `row`, masking private values."""
    new_types = {struct["feature"]: struct["type"] for struct in row["new_types"]}
    new_segments = []
    for struct in row["new_segments"]:
        segment = privacy.mask_stored_segment(struct["key"], struct["value"])
        new_segments.append((segment, struct["n_rows"]))
    value_profiles = {struct["feature"]: _parse_value_profile(struct, privacy) for struct in row["value_profiles"]}
    similar_columns = {
        struct["feature"]: SimilarColumn(struct["name"], struct["psi"]) for struct in row["similar_columns"] or ()
    }
    return WindowDetails(row["added_columns"], new_types, new_segments, value_profiles, similar_columns)


def _parse_value_profile(struct: Row, privacy: PrivacyPolicy) -> ValueProfile:
    value_counts = []
    for entry in struct["values"]:
        label = privacy.mask_stored_value(struct["feature"], entry["value"])
        value_counts.append((label, entry["n_rows"]))
    point_masses = tuple((entry["value"], entry["n_rows"]) for entry in struct["point_masses"] or ())
    return ValueProfile(
        quantiles=tuple(struct["quantiles"]),
        values=tuple(value_counts),
        point_masses=point_masses,
        rounded=tuple(struct["rounded"] or ()),
        finite_count=struct.get("n_finite"),
        respelled_count=struct.get("n_respelled"),
    )


def _parse_finding(window_start: int, struct: Row, privacy: PrivacyPolicy) -> Finding:
    """Parse a FINDING_STRUCT. A null field takes the default of Finding."""
    fields = {name: value for name, value in struct.items() if value is not None and not name.startswith("segment_")}
    fields.setdefault("feature", None)
    fields["evidence"] = parse_evidence(struct["evidence"])
    segment = privacy.mask_stored_segment(struct["segment_key"], struct["segment_value"])
    finding = Finding(window_start, segment, **fields)
    return replace(finding, message=redact_alert_message(privacy, struct))
