from dataclasses import replace

import numpy as np
import pytest

from drift_spark.stats.slices.sample import SliceSample, count_leaves
from drift_spark.stats.slices.selection import Slice, find_slice
from drift_spark.stats.slices.shifts import fit_slice_to_shift

WINDOW_ROW_COUNT = 4000
SAMPLE_ROW_COUNT = 2 * WINDOW_ROW_COUNT
PARTNER, COUNTRY, HOUR = range(3)


def generate_sample(rng, code_counts=(5, 4, 24)):
    codes = np.array([rng.integers(1, code_count + 1, SAMPLE_ROW_COUNT) for code_count in code_counts])
    is_flagged = np.arange(SAMPLE_ROW_COUNT) >= WINDOW_ROW_COUNT
    return SliceSample(codes, np.ones(SAMPLE_ROW_COUNT), is_flagged, [column == HOUR for column in range(len(codes))])


def find_conjunctions(select_faulty_rows, select_always_bad_rows=lambda codes: False, code_counts=(5, 4, 24)):
    """Search two windows in which 1% of rows are bad at random. `select_faulty_rows` applies to the second only."""
    rng = np.random.default_rng(0)
    sample = generate_sample(rng, code_counts)
    is_bad = rng.random(SAMPLE_ROW_COUNT) < 0.01
    is_bad |= select_always_bad_rows(sample.codes)
    is_bad |= sample.is_flagged & select_faulty_rows(sample.codes, rng)
    result = find_slice(sample, is_bad)
    if result is None:
        return None
    return [{column: set(values) for column, values in terms.items()} for terms in result.conjunctions]


def match_terms(codes, terms):
    return np.all([np.isin(codes[column], list(values)) for column, values in terms.items()], axis=0)


@pytest.mark.parametrize("code_counts", [(5, 4, 24), (5, 4, 24, *[2, 8, 128] * 7)], ids=["3 columns", "24 columns"])
@pytest.mark.parametrize(
    "conjunctions",
    [
        [{PARTNER: {3}}],
        [{PARTNER: {3}, COUNTRY: {2}}],
        [{PARTNER: {1, 4}}],
        [{HOUR: {4, 5, 6}}],
        [{COUNTRY: {1}, HOUR: {9, 10}}],
        [{PARTNER: {2}, COUNTRY: {1}, HOUR: set(range(9, 17))}],
        [{PARTNER: {2}}, {HOUR: {7, 8, 9}}],
        [{PARTNER: {2}, COUNTRY: {1}}, {PARTNER: {5}, COUNTRY: {3}}],
    ],
)
def test_faulty_slice_is_recovered(conjunctions, code_counts):
    def select_faulty_rows(codes, rng):
        return np.any([match_terms(codes, terms) for terms in conjunctions], axis=0)

    assert find_conjunctions(select_faulty_rows, code_counts=code_counts) in (conjunctions, conjunctions[::-1])


@pytest.mark.parametrize("always_bad_terms", [{PARTNER: {2}}, {PARTNER: {2}, COUNTRY: {1}}])
def test_uniform_fault_is_not_attributed_to_a_slice_that_is_always_bad(always_bad_terms):
    def select_faulty_rows(codes, rng):
        return rng.random(SAMPLE_ROW_COUNT) < 0.05

    assert find_conjunctions(select_faulty_rows, lambda codes: match_terms(codes, always_bad_terms)) == []


def test_fault_in_part_of_a_slice_is_attributed_to_that_slice():
    def select_faulty_rows(codes, rng):
        return (codes[COUNTRY] == 4) & (rng.random(SAMPLE_ROW_COUNT) < 0.2)

    assert find_conjunctions(select_faulty_rows) == [{COUNTRY: {4}}]


@pytest.mark.parametrize("code_counts", [(5, 4, 24), (5, 4, 24, 10, 10, 10)])
def test_fault_of_uneven_strength_gets_no_further_term(code_counts):
    def select_faulty_rows(codes, rng):
        return (codes[COUNTRY] == 4) & (rng.random(SAMPLE_ROW_COUNT) < np.where(codes[PARTNER] == 1, 0.8, 0.3))

    assert find_conjunctions(select_faulty_rows, code_counts=code_counts) == [{COUNTRY: {4}}]


def test_unlike_rates_that_no_slice_explains_are_not_called_uniform():
    def select_faulty_rows(codes, rng):
        return rng.random(SAMPLE_ROW_COUNT) < np.where(codes[COUNTRY] == 4, 0.6, 0.3)

    assert find_conjunctions(select_faulty_rows) is None


def test_fault_that_began_in_a_control_window_is_located():
    rng = np.random.default_rng(0)
    sample = generate_sample(rng)
    window_indices = np.where(sample.is_flagged, 3, rng.integers(0, 3, SAMPLE_ROW_COUNT))
    fault_rates = np.array([0, 0, 0.9, 0.25])[window_indices] * (sample.codes[COUNTRY] == 2)
    is_bad = rng.random(SAMPLE_ROW_COUNT) < 0.01 + fault_rates
    assert find_slice(sample, is_bad) is None
    assert find_slice(replace(sample, window_indices=window_indices), is_bad).conjunctions == ({COUNTRY: (2,)},)


def test_fault_in_every_row_gets_no_term():
    assert find_conjunctions(lambda codes, rng: True, code_counts=(3, 1, 24)) == []


def test_column_with_one_value_gives_no_term():
    assert find_conjunctions(lambda codes, rng: codes[PARTNER] == 2, code_counts=(3, 1, 24)) == [{PARTNER: {2}}]


def test_single_faulty_row_gives_no_slice():
    assert find_conjunctions(lambda codes, rng: np.arange(SAMPLE_ROW_COUNT) == WINDOW_ROW_COUNT) is None


def test_slice_is_found_without_control_rows():
    sample = generate_sample(np.random.default_rng(0))
    sample.is_flagged[:] = True
    assert find_slice(sample, sample.codes[COUNTRY] == 2, 0.0) == Slice(({COUNTRY: (2,)},))


def test_leaves_stay_distinct_when_the_combinations_exceed_64_bits():
    sample = generate_sample(np.random.default_rng(0), [2] * 6 + [1] * 70)
    leaves = count_leaves(sample, sample.is_flagged)
    assert leaves.codes.shape[1] == 2**6


@pytest.mark.parametrize(
    ("shifted_terms", "expected_conjunctions"),
    [
        ({PARTNER: {1}, COUNTRY: {1}}, ({PARTNER: (1,), COUNTRY: (1,)},)),
        ({PARTNER: {1}}, ({PARTNER: (1,)},)),
        ({PARTNER: {1, 2, 3, 4, 5}}, None),
    ],
)
def test_slice_is_tested_against_the_shift_of_all_cells(shifted_terms, expected_conjunctions):
    rng = np.random.default_rng(0)
    sample = generate_sample(rng)
    is_shifted = sample.is_flagged & match_terms(sample.codes, shifted_terms) & (rng.random(SAMPLE_ROW_COUNT) < 0.6)
    target_cells = np.where(match_terms(sample.codes, {PARTNER: {1}, COUNTRY: {1}}), 9, 0)
    cells = np.where(is_shifted, target_cells, rng.integers(0, 9, SAMPLE_ROW_COUNT))
    result = fit_slice_to_shift(sample, find_slice(sample, cells == 9), cells, 10, ordered=True)
    assert (result and result.conjunctions) == expected_conjunctions
