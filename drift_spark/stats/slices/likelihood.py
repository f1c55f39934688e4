"""The likelihood of each leaf's bad rows, if the leaf is inside the faulty slice and if it is outside.

A leaf's log-odds of a bad row are those of the control, plus a shift, plus a normal random effect of the leaf. All
leaves inside the slice share one shift, and all leaves outside it share a smaller one. The random effect bounds the
evidence of a large leaf, and a leaf that never has bad rows is weak evidence against a fault.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from drift_spark.core.bins import FloatArray
from drift_spark.stats.distances import compute_bernoulli_divergence
from drift_spark.stats.slices.rates import MIN_DEVIANCE
from drift_spark.stats.slices.sample import (
    CONTROL_BAD_ROWS,
    CONTROL_ROWS,
    FLAGGED_BAD_ROWS,
    FLAGGED_ROWS,
    Leaves,
)

INSIDE_DISPERSION = 0.8
"""The standard deviation of the random effect inside the slice, in log-odds. Higher gives shorter conditions."""
OUTSIDE_DISPERSION = 0.3
"""The same outside the slice, where it is the noise between windows. Higher leaves more changed rows outside."""
LEAF_SIZE_EXPONENT = 0.3
"""A leaf's weight is this power of its row count, since a large leaf pools the values of columns that are not sampled.

With 0, many small leaves outvote the few that hold most rows. With 1, the largest leaf decides alone.
"""
_SHIFT_STEP = 0.5
_CHANGE_STEP = 0.25
_CHANGE_MARGIN = 3.0
"""The grid of changes in a leaf's log-odds extends this far beyond the range of the shifts."""
_MAX_LOG_ODDS = 6.0
"""The largest shift raises the window's expected log-odds to this value, which is a rate of 99.75%."""


class LeafLikelihoods(NamedTuple):
    """Log-likelihoods of shape [leaf, shift], up to a constant per leaf. Shifts ascend from 0."""

    inside: FloatArray
    outside: FloatArray


def compute_leaf_likelihoods(leaves: Leaves) -> LeafLikelihoods:
    """Evaluate the leaves that have rows in the flagged window, in their order in `leaves`."""
    # Half a row keeps the log-odds finite. Without a control, the flagged window gives the resolution.
    min_rate = 0.5 / (leaves.counts[[FLAGGED_ROWS, CONTROL_ROWS]].sum() + 1)
    overall_log_odds = float(special.logit(np.clip(leaves.expected_rate, min_rate, 1 - min_rate)))
    prior_rates = special.expit(_fit_value_effects(leaves, overall_log_odds))

    # The prior is worth one row of the rarer outcome.
    prior_rows = 1 / (prior_rates * (1 - prior_rates))
    posterior_rows = leaves.counts[CONTROL_ROWS] + prior_rows
    rates = (leaves.counts[CONTROL_BAD_ROWS] + prior_rows * prior_rates) / posterior_rows
    variances = 1 / (posterior_rows * rates * (1 - rates))

    # Most leaves of a sample with many columns have equal parameters, so each distinct set is evaluated once.
    parameters = np.stack([leaves.counts[FLAGGED_ROWS], leaves.counts[FLAGGED_BAD_ROWS], rates, variances])
    parameters = parameters[:, leaves.counts[FLAGGED_ROWS] > 0]
    distinct_parameters, parameter_indices = np.unique(parameters, axis=1, return_inverse=True)
    row_counts, bad_counts, rates, variances = distinct_parameters[:, :, np.newaxis]

    shifts = np.arange(0, max(_MAX_LOG_ODDS - overall_log_odds, _MAX_LOG_ODDS), _SHIFT_STEP)
    changes = np.arange(-_CHANGE_MARGIN, shifts[-1] + _CHANGE_MARGIN, _CHANGE_STEP)
    log_odds = special.logit(rates) + changes
    # Each change represents an interval of the grid, which adds to the variance of the control's estimate.
    log_likelihoods = _compute_beta_binomial(row_counts, bad_counts, log_odds, variances + (_CHANGE_STEP / 2) ** 2)
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    inside = _integrate_random_effect(likelihoods, changes, shifts, INSIDE_DISPERSION)
    outside = _integrate_random_effect(likelihoods, changes, shifts, OUTSIDE_DISPERSION)

    parameter_indices = parameter_indices.ravel()
    weights = row_counts[parameter_indices] ** LEAF_SIZE_EXPONENT
    weights /= weights.mean()
    return LeafLikelihoods(weights * inside[parameter_indices], weights * outside[parameter_indices])


def _integrate_random_effect(
    likelihoods: FloatArray, changes: FloatArray, shifts: FloatArray, dispersion: float
) -> FloatArray:
    """Return log-likelihoods, [leaf, shift], from `likelihoods`, [leaf, change], for a normal change at each shift."""
    z_scores = (changes[:, np.newaxis] - shifts) / dispersion
    densities = np.exp(-(z_scores**2) / 2)
    marginal_likelihoods = likelihoods @ (densities / densities.sum(axis=0))
    return np.asarray(np.log(marginal_likelihoods + np.finfo(float).tiny))


def _fit_value_effects(leaves: Leaves, overall_log_odds: float) -> FloatArray:
    """Return each leaf's log-odds in the control, from one additive effect per value that is significant there.

    With many columns, few leaves occur in both samples. These effects then identify the values that are always bad.
    """
    log_odds = np.full(leaves.codes.shape[1], overall_log_odds)
    control_rows = leaves.counts[CONTROL_ROWS]
    for codes in leaves.codes:
        row_counts = np.bincount(codes, control_rows) + 1
        bad_counts = np.bincount(codes, leaves.counts[CONTROL_BAD_ROWS])
        fitted_counts = np.bincount(codes, control_rows * special.expit(log_odds))
        # One more row at the overall rate keeps both rates strictly between 0 and 1.
        rates = (bad_counts + special.expit(overall_log_odds)) / row_counts
        fitted_rates = (fitted_counts + special.expit(overall_log_odds)) / row_counts
        is_significant = 2 * row_counts * compute_bernoulli_divergence(rates, fitted_rates) > MIN_DEVIANCE
        effects = np.where(is_significant, special.logit(rates) - special.logit(fitted_rates), 0)
        log_odds += effects[codes]
    max_log_odds = np.log(control_rows.sum() + 1)
    return np.asarray(np.clip(log_odds, min(-max_log_odds, overall_log_odds), max(max_log_odds, overall_log_odds)))


def _compute_beta_binomial(
    row_counts: FloatArray, bad_counts: FloatArray, log_odds: FloatArray, variances: FloatArray
) -> FloatArray:
    """Compute the log-likelihood of `bad_counts`, without the binomial coefficient.

    The beta distribution has the mean expit(`log_odds`), and its log-odds have about the variance `variances`.
    """
    alpha = (1 + np.exp(log_odds)) / variances
    beta = (1 + np.exp(-log_odds)) / variances
    return np.asarray(special.betaln(alpha + bad_counts, beta + row_counts - bad_counts) - special.betaln(alpha, beta))
