"""Joins labels and computes their sums with numpy, for every model except a multiclass one with scores."""

import math
from dataclasses import dataclass, fields

import numpy as np
import pyarrow.compute as pc

from drift_spark.core.columns.class_names import find_positive_index, normalize_class
from drift_spark.spark.labels.class_sql import UNKNOWN_CLASS, list_binary_values
from drift_spark.spark.labels.grouped_sums import ALL_WINDOWS
from drift_spark.stats.performance.metrics import (
    CALIBRATION_BINS,
    DEFAULT_CUTOFF,
    MIN_PROBABILITY,
    ClassCounts,
    LabelsByCell,
    LabelSums,
    MomentSums,
    RankSums,
)
from tests.memory.rows import SelectedRows


@dataclass(frozen=True)
class _LabelledRows:
    """One element for each source row. Labels and predictions are numbers or class indices, with NaN for null."""

    labels: np.ndarray
    predictions: np.ndarray
    scores: np.ndarray
    score_cells: np.ndarray
    is_matched: np.ndarray
    is_conflicting: np.ndarray

    def select(self, row_indices):
        return _LabelledRows(*(getattr(self, field.name)[row_indices] for field in fields(self)))

    def count_rows(self, is_labelled):
        return {
            "n_rows": len(self.labels),
            "n_labelled": int(is_labelled.sum()),
            "n_matched": int(self.is_matched.sum()),
            "n_conflicting": int(self.is_conflicting.sum()),
        }


def sum_labels(label_join, request, all_windows):
    if label_join.class_scores:
        raise NotImplementedError("Class scores are a container column, so this test needs Spark")
    source_rows = SelectedRows(label_join.source, request.spans)
    rows = _join_labels(label_join, source_rows, request)
    window_indices = source_rows.compute_window_indices(request)
    row_order = np.argsort(window_indices, kind="stable")
    distinct_indices, first_positions = np.unique(window_indices[row_order], return_index=True)
    row_groups = np.split(row_order, first_positions)[1:]
    row_indices_by_window = dict(zip(distinct_indices.tolist(), row_groups, strict=True))
    if all_windows:
        row_indices_by_window[ALL_WINDOWS] = np.arange(len(source_rows))

    sum_series = _SUM_FUNCTIONS[label_join.model.task]
    segment_arrays = source_rows.compute_segment_indices(request)
    sums = {}
    for window_index, row_indices in row_indices_by_window.items():
        for segment_array in segment_arrays:
            segment_indices = segment_array[row_indices]
            for segment_index in np.flatnonzero(np.bincount(segment_indices[segment_indices >= 0])).tolist():
                series_rows = rows.select(row_indices[segment_indices == segment_index])
                sums[window_index, segment_index] = sum_series(series_rows, label_join.model, request.bin_specs)
    return sums


class _OutputEncoder:
    """Converts a model's labels and predictions to numbers. Multiclass names get indices in order of appearance."""

    def __init__(self, model):
        self._model = model
        self._index_by_class = {}

    def read_column(self, rows, name, is_prediction=False):
        if self._model.task == "regression":
            return rows.read_finite_numbers(name)
        encoded = rows.read_labels(name).dictionary_encode()
        codes = [self.encode_class(text, is_prediction) for text in encoded.dictionary.to_pylist()]
        return np.array([*codes, math.nan])[encoded.indices.fill_null(len(codes)).to_numpy()]

    def encode_class(self, text, is_prediction=False):
        class_name = normalize_class(text)
        if not class_name and not is_prediction:
            return math.nan
        if self._model.task == "multiclass":
            return self._index_by_class.setdefault(class_name, len(self._index_by_class))
        positive_values, negative_values = list_binary_values(self._model, is_prediction)
        if class_name.lower() in positive_values:
            return 1
        if negative_values is None or class_name.lower() in negative_values:
            return 0
        return UNKNOWN_CLASS

    def encode_absent_label(self):
        model = self._model
        if model.task == "regression":
            return float(model.labels.absent_means)
        if model.task == "binary" and model.classes:
            return find_positive_index([model.labels.absent_means], model.positive) is not None
        return self.encode_class(model.labels.absent_means)


def _join_labels(label_join, rows, request):
    model = label_join.model
    encoder = _OutputEncoder(model)
    if label_join.label_source:
        lowest, highest = _look_up_newest_labels(model, encoder, rows, SelectedRows(label_join.label_source, None))
    else:
        lowest = highest = encoder.read_column(rows, model.label)
    is_matched = ~np.isnan(lowest)
    is_conflicting = is_matched & (lowest != highest)
    labels = np.where(is_conflicting, np.nan, lowest)
    if model.labels.absent_means is not None and label_join.mature_until is not None:
        labels[~is_matched & (rows.seconds < label_join.mature_until)] = encoder.encode_absent_label()

    scores = rows.read_finite_numbers(model.score)
    predictions = encoder.read_column(rows, model.prediction, is_prediction=True)
    if model.task == "regression" and not model.prediction:
        predictions = scores
    score_cells = np.zeros(len(rows), dtype=np.int64)
    if model.task == "binary" and request.bin_specs:
        score_cells = rows.compute_cell_indices(request.bin_specs[0], request.privacy)
    return _LabelledRows(labels, predictions, scores, score_cells, is_matched, is_conflicting)


def _look_up_newest_labels(model, encoder, rows, label_rows):
    """Return the minimum and the maximum of each row's newest labels, with NaN for a row without a label."""
    keys = model.labels.key_columns
    key_codes, label_key_codes = _encode_keys(keys, rows, label_rows)
    labels = encoder.read_column(label_rows, model.label)
    orders = np.zeros(len(labels))
    if model.labels.time:
        orders = np.nan_to_num(label_rows.read_order_keys(model.labels.time), nan=-np.inf)
    is_usable = (label_key_codes >= 0) & ~np.isnan(labels)

    # These arrays are by key code. Their last element stays unset, for the code -1.
    newest_orders = np.full(len(rows) + 1, -np.inf)
    np.maximum.at(newest_orders, label_key_codes[is_usable], orders[is_usable])
    is_newest = is_usable & (orders == newest_orders[label_key_codes])
    min_labels = np.full(len(rows) + 1, np.nan)
    max_labels = np.full(len(rows) + 1, np.nan)
    np.fmin.at(min_labels, label_key_codes[is_newest], labels[is_newest])
    np.fmax.at(max_labels, label_key_codes[is_newest], labels[is_newest])
    return min_labels[key_codes], max_labels[key_codes]


def _encode_keys(keys, rows, label_rows):
    """Number the distinct keys of `rows`, and return each row's number on both sides. -1 is a null or unknown key."""
    joined_keys, label_keys = (
        pc.binary_join_element_wise(*(side.read_labels(key) for key in keys), "\0") for side in (rows, label_rows)
    )
    encoded = joined_keys.dictionary_encode()
    label_codes = pc.index_in(label_keys, encoded.dictionary)
    return encoded.indices.fill_null(-1).to_numpy(), label_codes.fill_null(-1).to_numpy()


def _sum_moments(values):
    return MomentSums(len(values), float(values.sum()), float(np.square(values).sum()))


def _sum_regression(rows, model, bin_specs):
    is_labelled = ~np.isnan(rows.predictions - rows.labels)
    labels = rows.labels[is_labelled]
    predictions = rows.predictions[is_labelled]
    errors = predictions - labels
    return LabelSums(
        **rows.count_rows(is_labelled),
        losses=_sum_moments(np.abs(errors)),
        residuals=_sum_moments(errors),
        squared_errors=_sum_moments(np.square(errors)),
        labels=_sum_moments(labels),
        predictions=_sum_moments(predictions),
    )


def _count_class(labels, predictions, class_index):
    is_actual = labels == class_index
    is_predicted = predictions == class_index
    return ClassCounts(int(is_actual.sum()), int(is_predicted.sum()), int((is_actual & is_predicted).sum()))


def _sum_multiclass(rows, model, bin_specs):
    is_labelled = ~np.isnan(rows.labels) & ~np.isnan(rows.predictions)
    labels = rows.labels[is_labelled]
    predictions = rows.predictions[is_labelled]
    classes = [_count_class(labels, predictions, class_index) for class_index in np.union1d(labels, predictions)]
    return LabelSums(**rows.count_rows(is_labelled), classes=tuple(sorted(classes)))


def _sum_binary(rows, model, bin_specs):
    scores = 1 - rows.scores if model.score_direction == "lower_is_positive" else rows.scores
    has_score = ~np.isnan(scores)
    has_label = rows.labels >= 0
    predictions = rows.predictions
    if not model.prediction:
        predictions = np.where(has_score, scores >= DEFAULT_CUTOFF, np.nan)
    is_compared = has_label & (predictions >= 0)
    is_scored = has_label & has_score

    labelled_scores = scores[is_scored]
    labels = rows.labels[is_scored]
    out_of_range_count = int(((labelled_scores < 0) | (labelled_scores > 1)).sum())
    classes = tuple(_count_class(rows.labels[is_compared], predictions[is_compared], index) for index in (1, 0))
    if out_of_range_count and not model.prediction:
        classes = ()
    residuals = labelled_scores - labels
    label_probabilities = np.where(labels == 1, labelled_scores, 1 - labelled_scores)
    calibration_bins = np.ceil(np.clip(labelled_scores * CALIBRATION_BINS, 1, CALIBRATION_BINS)).astype(int)

    by_cell = ()
    if bin_specs and has_score.any():
        is_positive = is_scored & (rows.labels == 1)
        is_predicted = is_scored & (predictions == 1)
        masks = [has_score, is_scored, is_positive, is_predicted, is_positive & is_predicted]
        cell_count = bin_specs[0].cell_count - 1
        by_cell = (LabelsByCell(*(np.bincount(rows.score_cells[mask], minlength=cell_count) for mask in masks)),)
    positives = labelled_scores[labels == 1]
    negatives = labelled_scores[labels == 0]
    return LabelSums(
        **rows.count_rows(is_compared | is_scored),
        unreadable_count=int(((rows.labels == UNKNOWN_CLASS) | (rows.predictions == UNKNOWN_CLASS)).sum()),
        classes=classes,
        ranks=(RankSums(_sum_ranks(positives, negatives), _sum_ranks(negatives, positives)),),
        by_cell=by_cell,
        losses=_sum_moments(-np.log(np.clip(label_probabilities, MIN_PROBABILITY, 1))),
        residuals=_sum_moments(residuals),
        calibration_gap=float(np.abs(np.bincount(calibration_bins, weights=residuals)).sum()),
        out_of_range_count=out_of_range_count,
    )


def _sum_ranks(scores, other_scores):
    """Return the moments of the proportion of `other_scores` below each of `scores`. Ties count half."""
    other_scores = np.sort(other_scores)
    doubled_ranks = other_scores.searchsorted(scores, "left") + other_scores.searchsorted(scores, "right")
    return _sum_moments(doubled_ranks / 2 / max(len(other_scores), 1))


_SUM_FUNCTIONS = {"binary": _sum_binary, "multiclass": _sum_multiclass, "regression": _sum_regression}
