"""The severity function and each of its caps."""

from dataclasses import replace

import numpy as np
import pytest

from drift_spark.config.model import AlertsConfig
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.segments import SegmentLayout
from drift_spark.detection.history import build_window_history
from drift_spark.detection.proportions.index import ProportionIndex
from drift_spark.detection.severity import SeverityContext, decide_severity
from drift_spark.detection.signals import Signal
from tests.detection.synthetic import DAILY_CALENDAR, build_baseline, build_counts, build_windows

SMALL_SHOP = Segment("shop", "small")


def build_history(segment_by, reference_sizes, live_sizes):
    """Build a history of seven reference days and one live day per entry. Sizes are row counts by segment value."""
    rng = np.random.default_rng(0)

    def generate_day(sizes):
        labels = np.repeat(np.array(list(sizes), dtype=object), list(sizes.values()))
        return {"x": rng.normal(size=len(labels)), "score": rng.random(len(labels)), segment_by: labels}

    reference_days = [generate_day(reference_sizes) for _ in range(7)]
    baseline = build_baseline(reference_days, build_windows(0, 7), segment_by, {"score": "score"})
    live_days = [generate_day(sizes) for sizes in live_sizes]
    counts = build_counts(baseline.bin_specs, baseline.segments, build_windows(7, len(live_days)), live_days)
    return build_window_history(
        baseline,
        ProportionIndex(baseline, AlertsConfig()),
        counts.select_windows([]),
        counts,
        calendar=DAILY_CALENDAR,
        history_weeks=9,
        layout=SegmentLayout(baseline.segments, version_column="version"),
        holiday_country=None,
        has_naive_timestamps=False,
    )


def build_context(history, feature, check, segment=WHOLE_TABLE, expected=0.0):
    """Build the context of a break that begins in the last window, with a critical effect."""
    signal = Signal(
        window_start=history.windows[-1].start,
        segment=segment,
        feature=feature,
        check=check,
        reference="recent",
        observed=1.0,
        expected=expected,
    )
    return SeverityContext(history, len(history.windows) - 1, signal, has_critical_effect=True, is_onset=True)


@pytest.fixture(scope="module")
def shop_history():
    sizes = {"large": 970, "small": 30}
    return build_history("shop", sizes, [sizes])


@pytest.fixture(scope="module")
def holiday_history(shop_history):
    return replace(shop_history, is_holiday=np.ones_like(shop_history.is_holiday))


def test_uncapped_signal_is_critical_only_with_a_critical_effect(shop_history):
    context = build_context(shop_history, "x", "cumulative")
    assert decide_severity(context) == "critical"
    assert decide_severity(replace(context, has_critical_effect=False)) == "warning"


@pytest.mark.parametrize(
    ("feature", "check", "severity"),
    [("x", "cumulative", "warning"), (None, "gap", "warning"), ("x", "missing", "critical")],
)
def test_holiday_caps_shape_and_volume_but_not_severe_checks(holiday_history, feature, check, severity):
    assert decide_severity(build_context(holiday_history, feature, check)) == severity


@pytest.mark.parametrize("override", [{"previous_severity": "critical"}, {"is_major_drift": True}])
def test_caps_do_not_lower_a_critical_break_or_major_drift(holiday_history, override):
    context = build_context(holiday_history, "x", "cumulative")
    assert decide_severity(replace(context, **override)) == "critical"


@pytest.mark.parametrize(
    ("feature", "check", "severity"),
    [("score", "cumulative", "warning"), ("score", "stuck", "critical"), ("x", "cumulative", "critical")],
)
def test_rollout_caps_only_non_severe_checks_of_model_outputs(feature, check, severity):
    history = build_history("version", {"v1": 1000}, [{"v1": 1000}, {"v1": 500, "v2": 500}])
    assert decide_severity(build_context(history, feature, check)) == severity


def test_small_segment_caps_every_window_of_a_break_unless_the_table_is_critical(shop_history):
    context = build_context(shop_history, "x", "missing", SMALL_SHOP)
    assert decide_severity(context) == "warning"
    assert decide_severity(replace(context, is_table_critical=True)) == "critical"
    assert decide_severity(replace(context, is_onset=False)) == "warning"


def test_no_cap_applies_to_a_severe_signal(holiday_history):
    context = build_context(holiday_history, "x", "cumulative", SMALL_SHOP)
    severe_signal = replace(context.signal, is_severe=True)
    assert decide_severity(replace(context, signal=severe_signal, has_critical_effect=False)) == "critical"


@pytest.mark.parametrize(("expected_rows", "severity"), [(49, "warning"), (50, "critical")])
def test_segment_volume_is_capped_under_five_percent_of_the_rows(shop_history, expected_rows, severity):
    assert decide_severity(build_context(shop_history, None, "volume", SMALL_SHOP, expected_rows)) == severity
