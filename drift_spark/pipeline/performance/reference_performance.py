"""Fit, store and load the model's performance in the reference or calibration period."""

import itertools
from dataclasses import dataclass, replace

from pydantic import BaseModel

from drift_spark.config.model import Config, ModelConfig
from drift_spark.core.calendar.windows import ALL_TIME, Span, Window, parse_duration, split_span
from drift_spark.core.count_request import CountRequest
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.core.segments import SegmentLayout
from drift_spark.detection.checks.performance import MetricBaseline
from drift_spark.detection.reference_outliers import format_outlier_note
from drift_spark.incidents.model import compute_short_hash
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.pipeline.performance import reference_checks, reference_fitting
from drift_spark.pipeline.performance.model_scores import find_model_scores
from drift_spark.pipeline.performance.reference_checks import InvalidReferenceError
from drift_spark.pipeline.performance.reference_fitting import SegmentSums
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.spark.labels.label_join import LabelJoin, validate_label_columns
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.expressions.class_scores import find_class_score
from drift_spark.spark.sources.source import Source
from drift_spark.stats.performance.calibration import ClassCalibration, ScoreCalibration
from drift_spark.store.tables.baseline_metadata import BaselineMetadata
from drift_spark.store.tables.baselines import StoredBaseline

MIN_COMPLETE_LABEL_COVERAGE = 0.99
"""Once this proportion of the period's rows have a label, the period is not read again for the rest."""


class ReferencePerformance(BaseModel):
    """The model's performance in the reference or calibration period. Lists are in the order of the segments.

    It is stored as JSON in the baseline's metadata, and hashed: the names and the order of its fields must not change.
    """

    definition: str
    """The result of `hash_model_definition`."""
    n_rows: int
    n_labelled: int
    n_matched: int
    complete: bool
    """Whether the whole period is mature and has MIN_COMPLETE_LABEL_COVERAGE."""
    norms: list[dict[str, MetricBaseline]]
    """Each segment's metric baselines, by metric name."""
    calibrations: list[ScoreCalibration | None]
    """The score calibrations of a binary model."""
    class_calibrations: list[list[ClassCalibration] | None] = []
    """The score calibrations of a multiclass model, one for each class."""
    estimates_only: bool = False
    """Whether the reference substitutes for a calibration period without labels. Its metrics may be too optimistic
    for a verdict."""
    has_descending_cells: bool = False
    """Whether the lower cells of a binary model's score mean the positive class."""
    verified: bool = False
    """Whether the labels were tested against chance. If not, the module `verification` does that."""
    rejection: str | None = None
    """The error message, if a later join of the labels showed that these metrics are invalid."""
    outlier_starts: list[int] = []
    """The starts of the windows in which the whole table's metrics are outliers. No threshold is fitted on them."""


def load_reference_performance(stored_baseline: StoredBaseline, model: ModelConfig) -> ReferencePerformance | None:
    """Return the baseline's performance, or None if it is absent, is for other model settings or is invalid."""
    metadata = stored_baseline.metadata
    if not metadata.performance:
        return None
    performance = ReferencePerformance.model_validate(metadata.performance)
    if performance.definition != hash_model_definition(model) or find_stored_error(metadata, model):
        return None
    return performance


def describe_metric_outliers(config: Config, stored_baseline: StoredBaseline) -> str | None:
    """Return a note that names the windows in which the model's metrics are outliers, or None if there are none."""
    performance = load_reference_performance(stored_baseline, config.model) if config.model else None
    if performance is None or not performance.outlier_starts:
        return None
    period = _get_period_name(is_reference=not _has_calibration_period(stored_baseline.metadata))
    windows = [config.calendar.get_window_at(start) for start in performance.outlier_starts]
    return format_outlier_note(period, windows, config.calendar, "the model's metrics")


def find_stored_error(metadata: BaselineMetadata, model: ModelConfig) -> InvalidReferenceError | None:
    """Test a baseline's stored metrics against chance, whichever model settings they were fitted under."""
    if not metadata.performance:
        return None
    performance = ReferencePerformance.model_validate(metadata.performance)
    if performance.rejection:
        return InvalidReferenceError(performance.rejection)
    is_reference = performance.estimates_only or not _has_calibration_period(metadata)
    try:
        reference_checks.check_skill(model, _get_period_name(is_reference), metadata.segments, performance.norms)
    except InvalidReferenceError as error:
        return error
    return None


def set_performance(stored_baseline: StoredBaseline, performance: ReferencePerformance) -> StoredBaseline:
    """Return a copy of `stored_baseline` with `performance` in its metadata."""
    metadata = stored_baseline.metadata.model_copy(update={"performance": performance.model_dump(mode="json")})
    return replace(stored_baseline, metadata=metadata)


def annotate_performance(stored_baseline: StoredBaseline, **fields: bool | str) -> StoredBaseline:
    """Set fields of the stored ReferencePerformance. The rest of its JSON, and so its hash, is unchanged."""
    performance = (stored_baseline.metadata.performance or {}) | fields
    metadata = stored_baseline.metadata.model_copy(update={"performance": performance})
    return replace(stored_baseline, metadata=metadata)


def hash_model_definition(model: ModelConfig) -> str:
    """Hash the settings that define the labels and the outputs.

    `classes` and `score_direction` add nothing at their defaults, so hashes stored before they existed still match.
    """
    settings: list[object] = [
        model.task,
        model.score,
        model.prediction,
        model.label,
        model.positive,
        model.labels.absent_means,
    ]
    settings.extend(model.classes or ())
    if model.score_direction == "lower_is_positive":
        settings.append({"score_direction": model.score_direction})
    return compute_short_hash(*settings)


def list_corrected_definitions(model: ModelConfig) -> set[str]:
    """Return the definitions of the same columns with the other `score_direction`, or no `classes` or `positive`."""
    variants = itertools.product(
        ("higher_is_positive", "lower_is_positive"), (None, model.classes), (None, model.positive)
    )
    definitions = set()
    for direction, classes, positive in variants:
        variant = model.model_copy(update={"score_direction": direction, "classes": classes, "positive": positive})
        definitions.add(hash_model_definition(variant))
    return definitions - {hash_model_definition(model)}


def compute_maturity_cutoff(config: Config, model: ModelConfig, now: float) -> int:
    """Return the window boundary at or before which a window must end for its labels to be mature."""
    newest_mature_instant = int(now) - parse_duration(model.labels.matures_after)
    return config.calendar.get_window_at(newest_mature_instant).start


def create_label_join(
    config: Config, model: ModelConfig, source: Source, sources: MonitorSources, now: float, log: RunLog
) -> LabelJoin | None:
    """Return the join of `source` to its labels, or None if the label table or column does not exist yet."""
    label_source = sources.label_source
    if label_source is None:
        if model.labels.source:
            return None
        label_column = model.label or ""
        problems = source.describe_invalid_columns("model.label", [label_column])
        # A missing label column is no error if the reference may have it: in a training set, or in older files.
        if problems and (config.reference.source or sources.open_live().find_field(label_column)):
            log.add_note(f"No labels could be read: {problems[0]}")
            return None
    validate_label_columns(model, source, label_source)
    return LabelJoin(model, source, label_source, compute_maturity_cutoff(config, model, now))


def add_reference_performance(
    config: Config,
    stored_baseline: StoredBaseline,
    sources: MonitorSources,
    privacy: PrivacyPolicy,
    now: float,
    log: RunLog,
) -> StoredBaseline:
    """Return a new baseline with its reference performance, if `model.label` is set and there are enough labels."""
    if not (config.model and config.model.label):
        return stored_baseline
    label_source = sources.label_source
    if label_source and label_source.text_format:
        stored_baseline.metadata.text_formats["labels"] = label_source.text_format
    fitter = ReferencePerformanceFitter(config, config.model, stored_baseline, sources, privacy, now, log)
    return fitter.fit_performance()


def is_reference_final(model: ModelConfig, stored_baseline: StoredBaseline, now: float) -> bool:
    """Return whether late labels no longer update the reference performance. They are awaited as long as a window's."""
    performance = load_reference_performance(stored_baseline, model)
    if performance is None or performance.estimates_only:
        return False
    if len(performance.norms) < len(stored_baseline.baseline.segments):
        return False
    max_label_delay = parse_duration(model.labels.matures_after) + parse_duration(model.labels.horizon)
    return performance.complete or now > stored_baseline.origin.created_at + max_label_delay


@dataclass(frozen=True)
class ReferencePerformanceFitter:
    """A fitter of the metric baselines and score calibrations of one baseline."""

    config: Config
    model: ModelConfig
    stored_baseline: StoredBaseline
    sources: MonitorSources
    privacy: PrivacyPolicy
    now: float
    log: RunLog

    def fit_performance(self) -> StoredBaseline:
        """Fit on the calibration period, or on the reference if there is none or it has no labels.

        Returns `stored_baseline` itself if the labels add nothing. Raises InvalidReferenceError if they show that the
        model is worse than chance.
        """
        if is_reference_final(self.model, self.stored_baseline, self.now):
            return self.stored_baseline
        old = load_reference_performance(self.stored_baseline, self.model)
        new = self.measure_performance(may_use_reference=old is None)
        if new and (old is None or is_more_complete(new, old)):
            return self.apply_performance(new)
        return self.stored_baseline

    def measure_performance(self, may_use_reference: bool) -> ReferencePerformance | None:
        """Measure the calibration windows. With `may_use_reference`, the reference replaces an unlabelled period."""
        performance = self._measure_calibration_windows()
        if performance is None and may_use_reference and _has_calibration_period(self.stored_baseline.metadata):
            return self._measure_for_estimates()
        return performance

    def apply_performance(self, performance: ReferencePerformance) -> StoredBaseline:
        """Return `stored_baseline` with `performance`, and add a note that names its outlier windows."""
        fitted_baseline = set_performance(self.stored_baseline, performance)
        if note := describe_metric_outliers(self.config, fitted_baseline):
            self.log.add_note(note)
        return fitted_baseline

    def _measure_calibration_windows(self) -> ReferencePerformance | None:
        """Measure the calibration windows. Without a calibration period, the rest of the reference is included."""
        metadata = self.stored_baseline.metadata
        windows = metadata.calibration_windows
        is_reference = not _has_calibration_period(metadata)
        if is_reference and metadata.reference_span:
            spans = split_span(metadata.reference_span, windows)
        else:
            spans = [window.span for window in windows] or [ALL_TIME]
        return self._measure_spans(self.sources.open_calibration(metadata), spans, is_reference)

    def _measure_for_estimates(self) -> ReferencePerformance | None:
        """Measure the reference, for a model whose calibration period has no labels and may never get any."""
        span = self.stored_baseline.metadata.reference_span or ALL_TIME
        performance = self._measure_spans(self.sources.open_reference(), [span], is_reference=True)
        if performance is None:
            return None
        return performance.model_copy(update={"estimates_only": True})

    def _measure_spans(self, source: Source, spans: list[Span], is_reference: bool) -> ReferencePerformance | None:
        """Measure the mature part of `spans` with one `sum_labels`. Returns None if it has too few labels."""
        model = self.model
        baseline = self.stored_baseline.baseline
        scores = find_model_scores(model, baseline.bin_specs)
        label_join, mature_spans = self._find_mature_labels(source, spans, is_reference)
        if label_join is None or not mature_spans:
            return None

        period = _get_period_name(is_reference)
        self.log.report_progress(f"Measuring the model in the {period}")
        request = CountRequest(mature_spans, scores.bin_specs, baseline.segments, self.privacy)
        label_join = replace(label_join, class_scores=scores.class_columns)
        sums_by_index = create_scanner(source).sum_labels(label_join, request, all_windows=True)
        segment_sums = reference_fitting.group_by_segment(sums_by_index, baseline.segments, mature_spans)
        totals = [sums.total for sums in segment_sums]
        whole_table = totals[0]

        reference_checks.check_classes(model, whole_table)
        if whole_table.n_labelled < model.labels.min_labels:
            self.log.add_note(
                f"The {period} has {whole_table.n_labelled:,} labels, too few so far to fit the reference performance"
            )
            return None
        segment_sums, outlier_windows = self._exclude_outliers(segment_sums)
        metric_baselines = [reference_fitting.fit_metric_baselines(model, sums) for sums in segment_sums]
        reference_checks.check_positive_class(model, baseline, whole_table)
        reference_checks.check_skill(model, period, baseline.segments, metric_baselines, totals)

        layout = SegmentLayout(baseline.segments, model.version)
        calibrations: list[ScoreCalibration | None] = [None] * len(segment_sums)
        class_calibrations = []
        if scores.class_columns:
            class_calibrations = [reference_fitting.fit_class_calibrations(layout, sums) for sums in segment_sums]
        else:
            calibrations = [reference_fitting.fit_binary_calibration(layout, sums) for sums in segment_sums]
        has_full_coverage = whole_table.n_matched >= MIN_COMPLETE_LABEL_COVERAGE * whole_table.n_rows
        return ReferencePerformance(
            definition=hash_model_definition(model),
            n_rows=whole_table.n_rows,
            n_labelled=whole_table.n_labelled,
            n_matched=whole_table.n_matched,
            complete=mature_spans == spans and has_full_coverage,
            norms=metric_baselines,
            calibrations=calibrations,
            class_calibrations=class_calibrations,
            has_descending_cells=self._has_descending_cells(source),
            verified=True,
            outlier_starts=[window.start for window in outlier_windows],
        )

    def _exclude_outliers(self, segment_sums: list[SegmentSums]) -> tuple[list[SegmentSums], list[Window]]:
        """Remove each segment's outlier windows and the whole table's. Also return the latter."""
        windows = self.stored_baseline.metadata.calibration_windows
        outliers_by_segment = [
            reference_fitting.find_outlier_windows(self.model, sums, windows, self.config.calendar)
            for sums in segment_sums
        ]
        table_outliers = outliers_by_segment[0]
        inlier_sums = [
            reference_fitting.exclude_windows(sums, [*table_outliers, *outliers])
            for sums, outliers in zip(segment_sums, outliers_by_segment, strict=True)
        ]
        return inlier_sums, table_outliers

    def _find_mature_labels(
        self, source: Source, spans: list[Span], is_reference: bool
    ) -> tuple[LabelJoin | None, list[Span]]:
        """Return the label join of `source`, if there is one, and the part of `spans` whose labels are mature."""
        if is_reference and self.config.reference.source and source.find_field(self.model.label or ""):
            # A separate reference with a label column, such as a training set, is mature throughout.
            return LabelJoin(self.model, source, None, int(self.now)), spans
        label_join = create_label_join(self.config, self.model, source, self.sources, self.now, self.log)
        if label_join is None:
            return None, []
        return label_join, _truncate_spans(spans, compute_maturity_cutoff(self.config, self.model, self.now))

    def _has_descending_cells(self, source: Source) -> bool:
        """Combine `model.score_direction` with whether the bin spec was fitted on the other class's probability."""
        is_descending = self.model.score_direction == "lower_is_positive"
        class_score = find_class_score(source, self.model)
        if class_score is None or class_score.positive is None:
            return is_descending
        self.log.add_note(
            f"Drift in {self.model.score!r} is measured on its element {class_score.step!r}, as in baseline "
            f"{self.stored_baseline.version}, until the next `drift-spark baseline`. "
            "Metrics use the positive class's element"
        )
        return not is_descending


def is_more_complete(new: ReferencePerformance, old: ReferencePerformance) -> bool:
    """Return whether `new` replaces the stored `old`, as it has more labels or segments, or allows verdicts."""
    if old.estimates_only:
        return True
    if ScoreRequest().should_keep_stored(new.n_rows, old.n_rows):
        return False  # The period has lost rows since `old` was fitted.
    return new.n_labelled > old.n_labelled or new.n_matched > old.n_matched or len(new.norms) != len(old.norms)


def _has_calibration_period(metadata: BaselineMetadata) -> bool:
    return bool(metadata.fit_settings.get("calibration"))


def _get_period_name(is_reference: bool) -> str:
    return "reference" if is_reference else "calibration period"


def _truncate_spans(spans: list[Span], cutoff: int) -> list[Span]:
    """Return the part of `spans` before `cutoff`. ALL_TIME is not truncated."""
    if spans == [ALL_TIME]:
        return spans
    return [(start, min(end, cutoff)) for start, end in spans if start < cutoff]
