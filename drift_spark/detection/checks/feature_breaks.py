"""Detect new breaks in one window's proportions: changes that are significant, large enough and not yet open."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray
from drift_spark.core.findings import Severity
from drift_spark.core.magnitude import compute_proportion_magnitude
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.checks import extreme_values
from drift_spark.detection.checks.dispersion_filter import ProportionChanges, exceeds_dispersion
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportion_errors import ProportionErrors, compute_proportion_errors
from drift_spark.detection.proportions import catalog
from drift_spark.detection.proportions.check_spec import CheckSpec
from drift_spark.detection.proportions.effect_size import CRITICAL_EFFECT, MIN_EFFECT
from drift_spark.detection.proportions.index import ProportionCounts, get_check_group, get_present_group
from drift_spark.detection.proportions.monitored_feature import find_cell_index
from drift_spark.detection.proportions.scale import (
    ARCSINE_ROW_VARIANCE,
    apply_arcsine_transform,
    invert_arcsine_transform,
)
from drift_spark.detection.segment_attribution import select_segments_to_report
from drift_spark.detection.severity import SeverityContext, affects_few_segment_rows, decide_severity
from drift_spark.detection.shrinkage import detect_shrinkage
from drift_spark.detection.signals import BreakState, Detections, Signal
from drift_spark.stats import rescaling, tuning
from drift_spark.stats.comparison_windows import NO_WINDOW, ComparisonWindows


class _Candidate(NamedTuple):
    """A signal that competes with the others of its group and segment to be reported."""

    signal: Signal
    check: CheckSpec
    segment_index: int
    feature_index: int
    opens_break: bool
    """False for a difference from the frozen reference that is not evidence of a break."""
    has_critical_effect: bool
    strength: float

    @property
    def sort_key(self) -> tuple[bool, bool, int, float]:
        """A key that is lowest for the candidate to report."""
        return not self.opens_break, not self.has_critical_effect, self.check.priority, -self.strength


@dataclass(frozen=True)
class FeatureBreakDetector:
    history: WindowHistory
    break_tracker: BreakTracker
    alpha: FloatArray
    """[segment]: the probability of a false alarm for one check in one window."""
    min_rows: int

    def detect_breaks(
        self, window_index: int, comparison: ComparisonWindows, latest: ProportionCounts, same_weekday: ProportionCounts
    ) -> Detections:
        """Report at most one signal per group and segment, in the segments to which the change is attributed.

        `latest` and `same_weekday` are sums of recent windows.
        """
        history = self.history
        errors = compute_proportion_errors(
            history, self.break_tracker, window_index, comparison, [latest, same_weekday], self.alpha
        )
        candidates: list[_Candidate] = []
        if errors is not None:
            candidates += self._find_proportion_candidates(window_index, comparison, errors)
        for feature_index, feature in enumerate(history.proportion_index.features):
            has_reference_range = feature.is_numeric and feature.supports_value_checks
            if has_reference_range and (window_index, feature_index) in history.profiles:
                candidates += self._find_extreme_value_candidates(window_index, comparison, feature_index)

        best_by_group: dict[int, dict[int, _Candidate]] = defaultdict(dict)
        for candidate in sorted(candidates, key=lambda candidate: candidate.sort_key):
            if affects_few_segment_rows(history, window_index, candidate.signal, tuning.MIN_SEGMENT_BREAK_ROWS):
                continue
            group = get_check_group(candidate.feature_index, candidate.check)
            best_by_group[group].setdefault(candidate.segment_index, candidate)

        detections = Detections()
        for group, best_by_segment in sorted(best_by_group.items()):
            is_table_critical = 0 in best_by_segment and best_by_segment[0].has_critical_effect
            for candidate in self._attribute_to_segments(window_index, latest, best_by_segment):
                signal = candidate.signal
                context = SeverityContext(
                    history,
                    window_index,
                    signal,
                    has_critical_effect=candidate.has_critical_effect,
                    is_onset=True,
                    is_table_critical=is_table_critical,
                )
                severity = decide_severity(context)
                if not _is_new_break(candidate, severity, self.break_tracker.get_open_breaks(group)):
                    continue
                if candidate.opens_break:
                    detections.breaks.append(BreakState(signal, signal.window_start, severity))
                else:
                    detections.signals.append(signal)
        return detections

    def _attribute_to_segments(
        self, window_index: int, latest: ProportionCounts, best_by_segment: Mapping[int, _Candidate]
    ) -> list[_Candidate]:
        """Select, among the candidates of one group, those whose segments get an alert."""
        fired_indices = sorted(best_by_segment)
        feature_index = best_by_segment[fired_indices[0]].feature_index
        cell_slice = self.history.proportion_index.get_cell_slice(feature_index)
        expected_counts = latest.numerators[:, cell_slice]
        observed_counts = self.history.proportion_counts.numerators[window_index, :, cell_slice]
        segment_indices = select_segments_to_report(
            self.history.segments, expected_counts, observed_counts, fired_indices
        )
        return [best_by_segment[segment_index] for segment_index in segment_indices]

    def _find_proportion_candidates(
        self, window_index: int, comparison: ComparisonWindows, errors: ProportionErrors
    ) -> Iterator[_Candidate]:
        index = self.history.proportion_index
        proportion_indices = errors.proportion_indices
        # The effect size must also hold against the nearest plausible forecast.
        nearest_forecast = invert_arcsine_transform(apply_arcsine_transform(errors.observed) - errors.error)
        nearest_forecast = np.where(errors.uses_frozen_reference, errors.expected, nearest_forecast)
        effect_sizes = np.minimum(
            index.classify_effect_size(proportion_indices, errors.expected, errors.observed),
            index.classify_effect_size(proportion_indices, nearest_forecast, errors.observed),
        )
        is_large = effect_sizes == CRITICAL_EFFECT
        shrinkage = detect_shrinkage(self.history, self.break_tracker, window_index, comparison, errors)
        errors = replace(errors, is_unprecedented=errors.is_unprecedented | (shrinkage.is_rescaled & is_large))
        has_min_effect = effect_sizes >= MIN_EFFECT
        has_fired = self._find_fired(window_index, comparison, errors, has_min_effect, is_large, shrinkage.has_shrunk)
        for entry_index in np.flatnonzero(has_fired).tolist():
            candidate = self._build_candidate(window_index, errors, entry_index, bool(is_large[entry_index]))
            if candidate is not None:
                yield candidate

    def _build_candidate(
        self, window_index: int, errors: ProportionErrors, entry_index: int, is_large: bool
    ) -> _Candidate | None:
        """Build the candidate for one entry of `errors`. Return None if the PSI check covers the change instead."""
        index = self.history.proportion_index
        proportion_index = int(errors.proportion_indices[entry_index])
        segment_index = int(errors.segment_indices[entry_index])
        feature_index = int(index.feature_indices[proportion_index])
        check = index.get_check(proportion_index)
        observed = float(errors.observed[entry_index])
        error = errors.error[entry_index]
        tolerance = errors.tolerance[entry_index]
        uses_frozen_reference = errors.uses_frozen_reference[entry_index]

        if uses_frozen_reference:
            # Without history, only a change that cannot be natural variation opens a break.
            is_fault = check.is_severe
            if is_large and not is_fault and check.detects_rescaling:
                is_fault = self._is_rescaled(window_index, segment_index, feature_index)
            has_critical_effect = is_large and is_fault
            opens_break = has_critical_effect
            if not opens_break and check.overlaps_psi and observed > 0:
                return None
        else:
            is_all_missing = check is catalog.MISSING and observed >= tuning.STUCK_PROPORTION
            exceeds_critical_tolerance = bool(abs(error) > errors.critical_tolerance[entry_index])
            is_unprecedented = bool(errors.is_unprecedented[entry_index])
            has_critical_effect = is_large and (exceeds_critical_tolerance or is_all_missing or is_unprecedented)
            opens_break = True

        signal = Signal(
            window_start=self.history.windows[window_index].start,
            segment=self.history.get_segment(window_index, segment_index),
            feature=index.bin_specs[feature_index].name,
            check=check.name,
            reference="frozen" if uses_frozen_reference else "recent",
            observed=observed,
            expected=float(errors.expected[entry_index]),
            first_cell=int(index.first_cells[proportion_index]),
            last_cell=int(index.last_cells[proportion_index]),
            rising=bool(error > 0),
            level=float(errors.level[entry_index]),
            tolerance=float(tolerance),
        )
        row_count = float(errors.row_counts[entry_index])
        signal = signal.with_magnitude(compute_proportion_magnitude(observed, signal.expected or 0, row_count))
        strength = float(abs(error) / tolerance)
        return _Candidate(signal, check, segment_index, feature_index, opens_break, has_critical_effect, strength)

    def _find_fired(
        self,
        window_index: int,
        comparison: ComparisonWindows,
        errors: ProportionErrors,
        has_min_effect: BoolArray,
        is_large: BoolArray,
        has_shrunk: BoolArray,
    ) -> BoolArray:
        """Return, for each entry of `errors`, whether it is significant, large enough and beyond the dispersion.

        An entry with `has_shrunk` is exempt from the dispersion test.
        """
        history = self.history
        index = history.proportion_index
        exceeds_tolerance = (np.abs(errors.error) > errors.tolerance) | errors.is_unprecedented
        has_fired = exceeds_tolerance & (errors.deviance_ratio > 1)

        # A small window alerts only for a large effect. Smaller effects are left to the test on pooled windows.
        is_small_sample = history.row_counts[window_index, errors.segment_indices] < self.min_rows
        has_fired &= np.where(is_small_sample, is_large & self._is_large_with_margin(errors), has_min_effect)

        is_first_of_weekday = comparison.is_seasonal and (comparison.indices[:, -1] == NO_WINDOW).all()
        if is_first_of_weekday and not history.first_scored_index:
            # Without calibration windows, the first occurrence of each weekday has no comparable window.
            is_severe = index.match_checks(lambda check: check.is_severe, errors.proportion_indices)
            has_fired &= errors.uses_frozen_reference | is_severe

        measures_present = index.match_checks(lambda check: not check.measures_missing, errors.proportion_indices)
        entries_by_series = defaultdict(list)
        for entry_index in np.flatnonzero(has_fired & measures_present & ~has_shrunk).tolist():
            segment_index = int(errors.segment_indices[entry_index])
            feature_index = int(index.feature_indices[errors.proportion_indices[entry_index]])
            entries_by_series[segment_index, feature_index].append(entry_index)
        for (segment_index, feature_index), entry_indices in entries_by_series.items():
            changes = ProportionChanges(
                segment_index,
                feature_index,
                errors.proportion_indices[entry_indices],
                errors.expected[entry_indices],
                errors.observed[entry_indices],
                errors.deviance_ratio[entry_indices],
                float(self.break_tracker.changed_at[get_present_group(feature_index)]),
            )
            usable_indices = self.break_tracker.get_usable_window_indices(comparison, feature_index)
            has_fired[entry_indices] = exceeds_dispersion(history, window_index, usable_indices, changes)
        return np.asarray(has_fired)

    def _is_large_with_margin(self, errors: ProportionErrors) -> BoolArray:
        """Return whether each effect is critical after subtracting two standard errors, for the shape checks only."""
        index = self.history.proportion_index
        measures_shape = index.match_checks(lambda check: check.measures_shape, errors.proportion_indices)
        standard_error: FloatArray = np.sqrt(ARCSINE_ROW_VARIANCE / errors.row_counts)
        margin: FloatArray = np.sign(errors.error) * 2 * standard_error * measures_shape
        conservative = invert_arcsine_transform(apply_arcsine_transform(errors.observed) - margin)
        effect_sizes = index.classify_effect_size(errors.proportion_indices, errors.expected, conservative)
        return np.asarray(effect_sizes == CRITICAL_EFFECT)

    def _is_rescaled(self, window_index: int, segment_index: int, feature_index: int) -> bool:
        """Return whether the values equal the reference's scaled by at least `CRITICAL_SCALE_FACTOR`, up or down."""
        history = self.history
        bin_spec = history.proportion_index.bin_specs[feature_index]
        cell_slice = history.proportion_index.get_cell_slice(feature_index)
        profile = history.profiles.get((window_index, feature_index)) if segment_index == 0 else None
        window_counts = history.get_cell_counts(window_index, segment_index, feature_index).astype(np.int64)
        reference_counts = history.reference_counts.numerators[0, segment_index, cell_slice].astype(np.int64)
        quantiles = rescaling.get_window_quantiles(bin_spec, window_counts, profile)
        factor = rescaling.estimate_scale_factor(bin_spec, reference_counts, quantiles)
        return factor is not None and max(factor, 1 / factor) >= tuning.CRITICAL_SCALE_FACTOR

    def _find_extreme_value_candidates(
        self, window_index: int, comparison: ComparisonWindows, feature_index: int
    ) -> Iterator[_Candidate]:
        """Test the whole table's value profile, which the history must have, for values far outside the range."""
        history = self.history
        feature = history.proportion_index.features[feature_index]
        group = get_present_group(feature_index)
        present_count = float(history.proportion_counts.denominators[window_index, 0, group])

        usable_indices = self.break_tracker.get_usable_window_indices(comparison, feature_index)
        earlier_indices = usable_indices.tolist()
        if not self.break_tracker.is_discarded[window_index - 1, group]:
            earlier_indices.append(window_index - 1)
        earlier_keys = [(earlier_index, feature_index) for earlier_index in earlier_indices]
        recent_profiles = [history.profiles[key] for key in earlier_keys if key in history.profiles]
        has_history = (usable_indices != NO_WINDOW).any()
        has_recent_history = (usable_indices[: tuning.LEVEL_WINDOWS] != NO_WINDOW).any()

        profile = history.profiles[window_index, feature_index]
        for values in extreme_values.detect_extreme_values(
            feature.bin_spec, feature.reference_counts, profile, present_count, recent_profiles
        ):
            # Without a recent window, a steadily increasing id cannot be distinguished from a break.
            if not (values.is_placeholder or has_recent_history or self._is_rescaled(window_index, 0, feature_index)):
                continue
            check = catalog.PLACEHOLDER if values.is_placeholder else catalog.FAR
            cell = find_cell_index(feature.bin_spec, values.typical_value)
            signal = Signal(
                window_start=history.windows[window_index].start,
                segment=history.segments[0],
                feature=feature.bin_spec.name,
                check=check.name,
                reference="recent" if has_history else "frozen",
                observed=values.proportion,
                expected=0.0,
                first_cell=cell,
                last_cell=cell,
                rising=values.is_upper_tail,
                level=values.bound,
                tolerance=0.0,
            )
            yield _Candidate(
                signal.with_magnitude(compute_proportion_magnitude(values.proportion, 0.0, present_count)),
                check,
                segment_index=0,
                feature_index=feature_index,
                opens_break=True,
                has_critical_effect=values.is_large,
                strength=values.proportion,
            )


def _is_new_break(candidate: _Candidate, severity: Severity, open_breaks: Sequence[BreakState]) -> bool:
    """Return whether a candidate affects other rows than its group's open breaks, or is a different critical fault."""
    signal = candidate.signal
    for state in open_breaks:
        open_signal = state.signal
        is_same_segment = open_signal.segment == signal.segment
        is_disjoint = not is_same_segment and open_signal.segment.key == signal.segment.key
        if is_disjoint:
            continue
        if severity != "critical":
            return False
        # A further step in a proportion of many new values comes from other values, and so has another cause.
        is_same_fault = open_signal.has_same_proportion(signal) and not candidate.check.counts_new_values
        if is_same_fault or (is_same_segment and candidate.check.measures_missing):
            return False
    return True
