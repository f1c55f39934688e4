"""Columns of values that Hypothesis generates, so that many examples can share one Spark job."""

from hypothesis import given, seed, settings
from hypothesis import strategies as st

COLUMN_LENGTH = 40
NUMBERS = st.none() | st.floats() | st.sampled_from([0.0, -0.0, 0.1, 1.0])
TEXTS = st.none() | st.text(max_size=3) | st.sampled_from(["a", "(other)", "A"])


def generate_columns(value_strategy, column_count):
    """Return up to `column_count` reproducible lists of COLUMN_LENGTH values. The first is the minimal example."""
    columns = []

    @seed(0)
    @settings(max_examples=column_count)
    @given(st.lists(value_strategy, min_size=COLUMN_LENGTH, max_size=COLUMN_LENGTH))
    def collect_column(column):
        columns.append(column)

    collect_column()
    return columns
