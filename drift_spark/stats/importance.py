"""Feature importances, given by the user or estimated from a sample, as fractions that sum to one."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from drift_spark.core.bins import BinSpec, FloatArray, IntArray

IMPORTANCE_SAMPLE_ROWS = 6000
MIN_IMPORTANCE_ROWS = 300
MIN_EXPLAINED_VARIANCE = 0.1
"""A surrogate model that explains less of the output's variance does not show how the model uses the features."""
MAX_FITTED_FEATURES = 100
"""Beyond this number, the features that explain the least variance individually get an importance of 0."""
MAX_TARGETS = 3
"""For a model with more classes, only the outputs with the highest variance are predicted."""
_PRIOR_ROWS = 10
"""A cell's mean target is shrunk towards the overall mean, as if the cell had this many additional rows."""
_RANDOM_SEED = 0
_ROUNDING_TOLERANCE = 0.02
_TOTAL_LABEL = re.compile(r"\W*((grand|sub)\W?)?(totals?|sum|summe|gesamt(summe|ergebnis)?)\W*", re.IGNORECASE)
"""A total row with any other label is recognised by its value alone."""


def normalize_importances(
    importances: Mapping[str, float], bin_specs: Sequence[BinSpec]
) -> tuple[dict[str, float], list[str]]:
    """Return each feature's fraction of the user's `importances`, and the names that match no feature.

    Signs are ignored, so coefficients are valid input. A total row is ignored too. The dictionary is empty if all
    features have an importance of 0.
    """
    features = [bin_spec for bin_spec in bin_specs if bin_spec.role == "feature"]
    magnitudes = {feature.name: 0.0 for feature in features}
    unmatched_names = []
    matches = _match_features(list(importances), features)
    for name, value in importances.items():
        if _is_total_row(name, importances, matches):
            continue
        for feature_name in matches[name]:
            magnitudes[feature_name] += abs(value) / len(matches[name])
        if not matches[name]:
            unmatched_names.append(name)
    return _scale_to_unit_sum(magnitudes), unmatched_names


def is_sum_of(total: float, values: Sequence[float]) -> bool:
    """Return whether `total` is the sum of `values`, or of their absolute values, allowing for rounded values."""
    sums = (sum(values), sum(map(abs, values)))
    return any(math.isclose(total, expected, rel_tol=_ROUNDING_TOLERANCE) for expected in sums)


def is_total_label(name: str) -> bool:
    """Return whether `name` is a common label of a spreadsheet's total row."""
    return bool(_TOTAL_LABEL.fullmatch(name))


def select_important_features(bin_specs: Sequence[BinSpec], importances: Mapping[str, float]) -> list[str]:
    """Select the features whose absolute importance is non-zero and at least the mean over all features."""
    feature_names = [bin_spec.name for bin_spec in bin_specs if bin_spec.role == "feature"]
    magnitudes = {name: abs(importances.get(name, 0)) for name in feature_names}
    mean_magnitude = sum(magnitudes.values()) / max(len(magnitudes), 1)
    threshold = mean_magnitude * (1 - 1e-9)
    return [name for name, magnitude in magnitudes.items() if magnitude > 0 and magnitude >= threshold]


def estimate_importances(bin_specs: Sequence[BinSpec], cells: IntArray) -> dict[str, float]:
    """Estimate permutation importances in a gradient-boosted surrogate that predicts the output from the features.

    `cells` has shape [row, bin spec]. The bin specs whose role is not `feature` are the model's outputs, and rows whose
    first output is missing are dropped. The result is empty if fewer than MIN_IMPORTANCE_ROWS rows remain, or if the
    features explain less than MIN_EXPLAINED_VARIANCE of every target.
    """
    feature_indices = [index for index, bin_spec in enumerate(bin_specs) if bin_spec.role == "feature"]
    output_indices = [index for index, bin_spec in enumerate(bin_specs) if bin_spec.role != "feature"]
    missing_cell = bin_specs[output_indices[0]].cell_count - 1
    has_output = cells[:, output_indices[0]] < missing_cell
    shuffled_cells = np.random.default_rng(_RANDOM_SEED).permutation(cells[has_output])
    if len(shuffled_cells) < MIN_IMPORTANCE_ROWS:
        return {}

    targets = []
    for output_index in output_indices:
        targets.extend(_build_targets(bin_specs[output_index], shuffled_cells[:, output_index]))
    targets.sort(key=np.var, reverse=True)

    features = [bin_specs[index] for index in feature_indices]
    losses = np.zeros(len(features))
    with threadpool_limits(1):  # One thread makes the summation order deterministic, and the sample is small.
        for target in targets[:MAX_TARGETS]:
            losses += _compute_permutation_losses(features, shuffled_cells[:, feature_indices], target)
    return _scale_to_unit_sum({feature.name: float(loss) for feature, loss in zip(features, losses, strict=True)})


def _match_features(names: Sequence[str], features: Sequence[BinSpec]) -> dict[str, list[str]]:
    """Map each of `names` to the monitored features that it refers to."""
    exact_names = {feature.name for feature in features}
    all_names = {_fold_name(feature.name): feature.name for feature in features}
    categorical_names = {
        _fold_name(feature.name): feature.name for feature in features if feature.kind == "categorical"
    }
    matches = {}
    for name in names:
        folded_name = _fold_name(name)
        if name in exact_names:
            matches[name] = [name]
        elif feature_name := _resolve_encoded_name(folded_name, all_names, categorical_names):
            matches[name] = [feature_name]
        else:
            # A text, an embedding or a struct is monitored as several features, such as `comment.length`.
            prefix = f"{folded_name}."
            matches[name] = [feature.name for feature in features if _fold_name(feature.name).startswith(prefix)]
    return matches


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _resolve_encoded_name(
    folded_name: str, all_names: Mapping[str, str], categorical_names: Mapping[str, str]
) -> str | None:
    """Return the feature for a name from a scikit-learn pipeline (`num__income`) or a one-hot encoder (`carrier_AA`).

    Both mappings go from folded names to feature names. The longest matching prefix wins.
    """
    name_without_transformer = folded_name.partition("__")[2]
    for candidate in (folded_name, name_without_transformer):
        if feature_name := all_names.get(candidate):
            return feature_name
        prefixes = [candidate[: separator.start()] for separator in re.finditer("[_=]", candidate)]
        for prefix in reversed(prefixes):
            if feature_name := categorical_names.get(prefix):
                return feature_name
    return None


def _is_total_row(name: str, importances: Mapping[str, float], matches: Mapping[str, list[str]]) -> bool:
    """Return whether the row `name` summarises the other rows of `importances`."""
    has_total_label = is_total_label(name)
    if matches[name] and not has_total_label:
        return False
    other_names = [other_name for other_name in importances if other_name != name]
    other_values = [importances[other_name] for other_name in other_names]
    is_sum = len(other_names) > 1 and is_sum_of(importances[name], other_values)
    if matches[name]:
        # A feature named `total` counts, unless another row already gives its importance.
        return is_sum and any(set(matches[other_name]) & set(matches[name]) for other_name in other_names)
    # Among fractions that add up to 1 or 100, one that is exactly half also equals the sum of the others.
    is_fraction = any(is_sum_of(total, list(importances.values())) for total in (1, 100))
    return has_total_label or (is_sum and not is_fraction)


def _scale_to_unit_sum(magnitudes: Mapping[str, float]) -> dict[str, float]:
    """Divide `magnitudes` by their sum, to six decimals. The result is empty unless the sum is positive."""
    total = sum(magnitudes.values())
    if total > 0:
        return {name: round(magnitude / total, 6) for name, magnitude in magnitudes.items()}
    return {}


def _build_targets(output: BinSpec, cells: IntArray) -> list[FloatArray]:
    """Build regression targets: the rank of a numeric output's cell, or one indicator for each frequent class."""
    if output.kind == "numeric":
        return [cells / output.cell_count]
    class_count = len(output.categories)
    target_count = 1 if class_count == 2 else min(class_count, MAX_TARGETS)
    return [(cells == cell).astype(float) for cell in range(target_count)]


def _compute_permutation_losses(features: Sequence[BinSpec], cells: IntArray, target: FloatArray) -> FloatArray:
    """Compute, for each feature, the increase in held-out mean squared error when its column is shuffled.

    The rows must be in random order. The first two thirds are the training set.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor

    training_count = len(target) * 2 // 3
    training_target = target[:training_count]
    test_target = target[training_count:]

    encoded_columns = [
        _apply_target_encoding(feature, cells[:, index], training_target) for index, feature in enumerate(features)
    ]
    target_means = np.column_stack(encoded_columns)
    univariate_errors = ((target_means[training_count:].T - test_target) ** 2).mean(axis=1)
    fitted_indices = np.sort(np.argsort(univariate_errors)[:MAX_FITTED_FEATURES])

    # Categories are unordered, so the trees split them by their mean target.
    is_numeric = [feature.kind == "numeric" for feature in features]
    inputs = np.where(is_numeric, cells, target_means)[:, fitted_indices]
    model = HistGradientBoostingRegressor(
        learning_rate=0.2, max_iter=40, max_leaf_nodes=15, early_stopping=False, random_state=_RANDOM_SEED
    )
    model.fit(inputs[:training_count], training_target)

    losses = np.zeros(len(features))
    test_inputs = inputs[training_count:]
    unshuffled_error = np.mean((model.predict(test_inputs) - test_target) ** 2)
    if unshuffled_error >= (1 - MIN_EXPLAINED_VARIANCE) * test_target.var():
        return losses
    for column, feature_index in enumerate(fitted_indices):
        shuffled_inputs = test_inputs.copy()
        shuffled_inputs[:, column] = np.roll(test_inputs[:, column], 1)  # The rows are already in random order.
        shuffled_error = np.mean((model.predict(shuffled_inputs) - test_target) ** 2)
        losses[feature_index] = max(shuffled_error - unshuffled_error, 0)
    return losses


def _apply_target_encoding(bin_spec: BinSpec, cells: IntArray, training_target: FloatArray) -> FloatArray:
    """Return, for each row, the mean target of the training rows in its cell. The training rows come first."""
    training_cells = cells[: len(training_target)]
    target_sums = np.bincount(training_cells, training_target, bin_spec.cell_count)
    row_counts = np.bincount(training_cells, minlength=bin_spec.cell_count)
    cell_means = (target_sums + _PRIOR_ROWS * training_target.mean()) / (row_counts + _PRIOR_ROWS)
    return np.asarray(cell_means[cells])
