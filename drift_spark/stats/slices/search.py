"""A beam search for the conjunction with the best score: its log-likelihood minus its description length, in nats."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from drift_spark.core.bins import FloatArray, IntArray
from drift_spark.stats.slices.likelihood import compute_leaf_likelihoods
from drift_spark.stats.slices.sample import EXCLUDED_CODE, FLAGGED_ROWS, Conjunction, Leaves, match_conjunctions

MAX_TERMS = 3
MAX_VALUES_PER_TERM = 4
"""The maximum length of one column's list of values. A range of an ordered column may be longer."""
CAUSE_PENALTY = 7.0
"""The nats that each cause costs, which is each conjunction and each further value of a list: odds of 1,000 to 1."""
_BEAM_WIDTH = 3


class Candidate(NamedTuple):
    conjunctions: tuple[Conjunction, ...]
    score: float
    """Relative to a fault without a slice."""


class SliceSearch:
    """Scores slices of the flagged window.

    A slice's log-likelihood at each shift is a sum over its leaves. So one sparse product scores all values of all
    columns as the next term of a conjunction.
    """

    def __init__(self, leaves: Leaves, is_ordered: Sequence[bool]) -> None:
        self._is_ordered = is_ordered
        self._codes = leaves.codes[:, leaves.counts[FLAGGED_ROWS] > 0]
        column_count, leaf_count = self._codes.shape
        self._log_value_counts = np.log([len(np.unique(codes)) for codes in self._codes])

        inside, outside = compute_leaf_likelihoods(leaves)
        self._shift_count = inside.shape[1]
        # The statistics of a set of leaves are the sum of these rows. The last entry counts the leaves.
        self._leaf_statistics = np.hstack([inside, outside, np.ones((leaf_count, 1))])
        outside_totals = outside.sum(axis=0)
        self._outside_totals = outside_totals - outside_totals.max()

        self._code_count = int(self._codes.max()) + 1
        value_indices = self._codes.T + self._code_count * np.arange(column_count)
        row_offsets = column_count * np.arange(leaf_count + 1)
        self._value_indicators = sparse.csr_array(
            (np.ones(value_indices.size), value_indices.ravel(), row_offsets),
            shape=(leaf_count, column_count * self._code_count),
        )
        self._extensions_by_key: dict[str, list[Candidate]] = {}

    def add_conjunction(
        self, fixed: tuple[Conjunction, ...] = (), max_values: int = MAX_VALUES_PER_TERM
    ) -> Candidate | None:
        """Return `fixed` followed by the conjunction that scores best with it, or None if no value can be selected.

        A term lists at most `max_values` values.
        """
        candidates: list[Candidate] = []
        beam: list[Conjunction] = [{}]
        for _ in range(MAX_TERMS):
            extensions = []
            for conjunction in beam:
                extensions += self._list_extensions(fixed, conjunction, max_values)
            extensions.sort(key=lambda candidate: -candidate.score)
            candidates += extensions[:1]
            beam = []
            for extension in extensions:
                if len(beam) < _BEAM_WIDTH and extension.conjunctions[-1] not in beam:
                    beam.append(extension.conjunctions[-1])
        if not candidates:
            return None
        return self._revise_terms(_select_best(candidates), max_values)

    def _revise_terms(self, candidate: Candidate, max_values: int) -> Candidate:
        """Remove or replace one term of the last conjunction at a time, while that improves the score."""
        fixed = candidate.conjunctions[:-1]
        while True:
            conjunction = candidate.conjunctions[-1]
            revisions = [candidate]
            for removed_column in conjunction:
                remainder = {column: codes for column, codes in conjunction.items() if column != removed_column}
                if remainder:
                    revisions.append(self._score_slice((*fixed, remainder)))
                revisions += self._list_extensions(fixed, remainder, max_values)
            best_revision = _select_best(revisions)
            if best_revision.score <= candidate.score + 1e-6:
                return candidate
            candidate = best_revision

    def _score_slice(self, conjunctions: tuple[Conjunction, ...]) -> Candidate:
        statistics = match_conjunctions(self._codes, conjunctions) @ self._leaf_statistics
        score = self._compute_log_likelihood(statistics) - self._compute_description_length(conjunctions)
        return Candidate(conjunctions, float(score))

    def _list_extensions(self, fixed: tuple[Conjunction, ...], base: Conjunction, max_values: int) -> list[Candidate]:
        """Return, for each column that `base` lacks, `fixed` followed by `base` with that column's best term."""
        key = repr((fixed, sorted(base.items()), max_values))
        if key not in self._extensions_by_key:
            self._extensions_by_key[key] = list(self._generate_extensions(fixed, base, max_values))
        return self._extensions_by_key[key]

    def _generate_extensions(
        self, fixed: tuple[Conjunction, ...], base: Conjunction, max_values: int
    ) -> Iterator[Candidate]:
        is_covered = match_conjunctions(self._codes, fixed)
        covered_statistics = is_covered @ self._leaf_statistics
        leaf_indices = np.flatnonzero(match_conjunctions(self._codes, [base]) & ~is_covered)
        value_statistics = self._value_indicators[leaf_indices].T @ self._leaf_statistics[leaf_indices]
        value_statistics = value_statistics.reshape(len(self._codes), self._code_count, -1)
        base_length = self._compute_description_length((*fixed, base))

        for column, code_statistics in enumerate(value_statistics):
            present_codes = np.flatnonzero(code_statistics[:, -1])
            codes = present_codes[present_codes != EXCLUDED_CODE]
            # A column with one value would give a term that holds for every row.
            if column in base or not len(codes) or len(present_codes) == 1:
                continue
            if self._is_ordered[column]:
                starts, ends = np.triu_indices(len(codes) + 1, 1)
            else:
                single_scores = self._compute_log_likelihood(covered_statistics + code_statistics[codes])
                codes = codes[np.argsort(-single_scores, kind="stable")[:max_values]]
                ends = np.arange(1, len(codes) + 1)
                starts = np.zeros_like(ends)
            cumulative_statistics = np.zeros((len(codes) + 1, code_statistics.shape[1]))
            cumulative_statistics[1:] = code_statistics[codes].cumsum(axis=0)
            statistics = covered_statistics + cumulative_statistics[ends] - cumulative_statistics[starts]
            scores = self._compute_log_likelihood(statistics) - self._compute_term_length(column, ends - starts)
            scores[ends - starts == len(present_codes)] = -np.inf

            best_index = scores.argmax()
            term = sorted(codes[starts[best_index] : ends[best_index]].tolist())
            if self._is_ordered[column]:
                term = list(range(term[0], term[-1] + 1))
            yield Candidate((*fixed, base | {column: tuple(term)}), float(scores[best_index]) - base_length)

    def _compute_log_likelihood(self, statistics: FloatArray) -> FloatArray:
        """Maximize over a shift inside and a smaller one outside. `statistics` is [statistic] or [slice, statistic]."""
        inside = statistics[..., : self._shift_count]
        outside = self._outside_totals - statistics[..., self._shift_count : -1]
        best_outside = np.maximum.accumulate(outside, axis=-1)
        return np.asarray((inside[..., 1:] + best_outside[..., :-1]).max(axis=-1))

    def _compute_description_length(self, conjunctions: Sequence[Conjunction]) -> float:
        length = CAUSE_PENALTY * len(conjunctions)
        for conjunction in conjunctions:
            for column, codes in conjunction.items():
                length += float(self._compute_term_length(column, np.array(len(codes))))
        return length

    def _compute_term_length(self, column: int, value_counts: IntArray) -> FloatArray:
        """Compute the nats that identify `column` and each value of a term, or both ends of a range."""
        value_length = self._log_value_counts[column]
        first_value_length = np.log(len(self._codes)) + value_length
        if self._is_ordered[column]:
            return np.asarray(first_value_length + (value_counts > 1) * value_length)
        return np.asarray(first_value_length + (value_counts - 1) * (value_length + CAUSE_PENALTY))


def _select_best(candidates: Sequence[Candidate]) -> Candidate:
    """Return the first of the candidates with the highest score."""
    return max(candidates, key=lambda candidate: candidate.score)
