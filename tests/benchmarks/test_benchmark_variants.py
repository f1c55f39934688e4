"""The histories that the alert benchmark's variants build."""

import numpy as np
import pandas as pd
import pytest

from scripts.benchmarks.alerts import faults, tables, variants
from scripts.benchmarks.alerts.trial import Trial


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    timestamps = pd.Series(pd.date_range("2024-01-01", periods=100).repeat(400))
    frame = pd.DataFrame(rng.normal(size=(len(timestamps), 3)), columns=["x", "y", "z"])
    frame["plan"] = rng.choice(["free", "paid"], len(frame))
    return Trial(tables.split_by_day("Shop", frame, timestamps, list(frame)))


def test_bad_windows_are_only_in_the_reference_and_row_losses_are_injected(trial):
    variant = variants.add_bad_reference_windows(trial)
    days = variant.table.days
    assert [index for index, day in enumerate(days) if len(day["x"]) == 40] == [4, 13, 19]
    assert [index for index, day in enumerate(days) if np.isnan(day["z"]).all()] == [8, 9]
    assert [index for index, day in enumerate(days) if len(set(day["plan"])) == 1] == [15, 16]
    faulty_days = variant.apply_injections(variant.plan_injections(faults.SEVERE_FAULTS, seed=0))
    assert [index for index, day in enumerate(faulty_days) if len(day["x"]) == 40] == [54]


def test_standing_breaks_last_and_receive_every_injection(trial):
    variant = variants.add_standing_breaks(trial)
    for day, original_day in zip(variant.scored_days, trial.scored_days, strict=True):
        assert np.isnan(day["x"]).sum() == 40
        assert day["y"] - original_day["y"] == pytest.approx(1, abs=0.05)
        assert (day["plan"] == "legacy").sum() == 40
    injections = variant.plan_injections(faults.SEVERE_FAULTS, seed=0)
    assert {injection.feature for injection in injections} == {"x", "y", "plan"}
    assert injections[0].day_index == variants.STANDING_BREAK_LEAD_DAYS
