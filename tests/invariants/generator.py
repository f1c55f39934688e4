"""Draw tables and steps from a `random.Random`, which Hypothesis supplies in the test and a seed in the long mode."""

from dataclasses import replace

from tests.invariants import history
from tests.invariants.history import FEATURES, LABELS, NUMERIC_FEATURES, REGION, ROWS, Fault, Table

ROUND_COUNT = 5
"""The rounds of a history. Each has an optional action, changes to the source, and a run."""
_WEEKENDS = [(1, 1), (1, 1), (0.7, 0.5), (0.2, 0.01), (0, 0)]
_STRENGTHS = {
    "loss": (0.3, 0.7, 0.9, 1.0),
    "model": (0.25, 0.8, 1.0),
    "fade": (0.04, 0.08, 0.15),
    "labels_stop": (1.0,),
    "drop_column": (1.0,),
}
_FEATURE_STRENGTHS = (0.12, 0.4, 0.7, 1.0)
_SETTINGS = [("false_incidents_per_month", 0.1), ("false_incidents_per_month", 3), ("psi", 1), ("min_rows", 1500)]
_FAILURES = ["crash", "crash", "store_error", "pager_down", "chat_down", "channels_down"]
_JOIN_FAILURES = ["join_error", "join_crash"]


def draw_table(random):
    has_model = _draw_boolean(random, 35)
    table = Table(
        seed=random.randrange(10_000),
        row_count=random.choice([1000, 500, 2000]),
        weekend=random.choice(_WEEKENDS),
        trend=random.choice([0.0, 0.0, 0.005, -0.002]),
        noise=random.choice([0.03, 0.03, 0.1]),
        has_erratic_nulls=_draw_boolean(random, 20),
        has_regions=_draw_boolean(random, 35),
        label_lag=random.choice([0, 0, 2, 7]) if has_model else None,
        has_versions=has_model and _draw_boolean(random, 50),
        reference_days=random.choice([28, 21]),
    )
    if not _draw_boolean(random, 45):
        return table
    first_bad_day = random.randrange(table.reference_days - 2)
    faults = [_draw_fault(random, table, ["loss", "model"], keeps_columns=True) for _ in range(random.randint(1, 2))]
    faults = {fault.subject: replace(fault, strength=random.choice([0.9, 1.0]), segment=None) for fault in faults}
    bad_days = range(first_bad_day, first_bad_day + random.randint(1, 3))
    return replace(table, bad_days=tuple(bad_days), reference_faults=tuple(faults.values()))


def draw_round(random, simulation):
    """Yield the steps of one round. Each is drawn from the state of `simulation` after the previous one."""
    if simulation.oracle.runs:
        yield from _draw_actions(random, simulation)
    total_day_count = 0
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        for _ in range(random.choice([1, 1, 1, 2, 0])):
            yield from _draw_source_change(random, simulation)
        day_count = _draw_day_count(random, simulation)
        total_day_count += day_count
        yield history.AddDays(day_count)
    if _draw_boolean(random, 15):
        failure = random.choice(_FAILURES + _JOIN_FAILURES * simulation.table.has_model)
        yield history.Run(failure, random.randrange(6) if failure in ("crash", "store_error") else 0)
        if _draw_boolean(random, 50):
            yield history.Run()
    else:
        yield history.Run(compare_backfill=2 <= total_day_count <= 6 and _draw_boolean(random, 16))


def draw_clean_round(random):
    """Yield the steps of a round without faults and actions."""
    yield history.AddDays(random.randint(3, 9))
    yield history.Run()


def _draw_actions(random, simulation):
    if simulation.oracle.chat.open_incidents and _draw_boolean(random, 55):
        yield random.choice([history.Acknowledge, history.Accept])(random.randrange(3))
    if _draw_boolean(random, 10):
        scope = random.choice(
            [{}, {"feature": random.choice(FEATURES)}, {"kind": "missing_values"}, {"kind": "volume"}]
        )
        if scope.get("feature") in (None, *simulation.settings["features"]):
            yield history.Mute(random.choice([2, 5, 10]), **scope)
    if _draw_boolean(random, 10):
        yield history.NewBaseline(random.choice(["original", "recent", "training_set"]))
    if _draw_boolean(random, 6):
        yield random.choice(
            [*(history.ChangeSetting(*setting) for setting in _SETTINGS), history.RemoveFeature("balance")]
        )
    if _draw_boolean(random, 8):
        fault = _draw_fault(random, simulation.table, []) if _draw_boolean(random, 70) else None
        # In a noisy table, losing a fifth can leave a normal row count, which the monitor restates as deduplication.
        retained = 0.8 if simulation.table.noise < 0.1 else 0.5
        yield history.RewriteDay(random.choice([1.0, 1.0, retained, 0.3]), fault)


def _draw_source_change(random, simulation):
    """Yield a change. Most concern a subject that has had a fault, because the gaps lie between related faults."""
    table = simulation.table
    source = simulation.source
    active_faults = list(source.faults.values())
    past_faults = [step.fault for step in simulation.steps if isinstance(step, history.StartFault)]
    past_faults += table.reference_faults
    choices = ["start"] * 4 + ["delay"] + ["end"] * 4 * bool(active_faults) + ["vary"] * 5 * bool(past_faults)
    choices += ["neighbor"] * 2 * bool(active_faults) + ["deploy"] * 2 * table.has_versions
    match random.choice(choices):
        case "start":
            fault = _draw_fault(random, table, ["loss", "loss", "fade", "model", "model", "model", "labels_stop"])
            if fault.kind == "model" and table.has_versions and _draw_boolean(random, 50):
                fault = replace(fault, segment=list(source.versions)[-1])
            yield history.StartFault(fault)
        case "vary":
            fault = random.choice(past_faults)
            segment = fault.segment if _draw_boolean(random, 70) else None
            yield history.StartFault(replace(fault, strength=_draw_strength(random, fault.kind), segment=segment))
        case "neighbor":
            yield history.StartFault(_draw_fault(random, table, [], random.choice(active_faults).feature))
        case "end":
            yield history.EndFault(random.choice(active_faults))
        case "delay":
            yield history.DelayRows(random.choice([0.2, 0.7]))
        case "deploy":
            yield history.DeployVersion(random.choice([1.0, 0.5]))


def _draw_fault(random, table, table_kinds, feature=None, keeps_columns=False):
    """Draw a fault in `feature` or another feature, or one of `table_kinds` that applies to `table`."""
    table_kinds = [kind for kind in table_kinds if table.has_model or kind in ("loss", "fade")]
    segment = REGION if table.has_regions and _draw_boolean(random, 30) else None
    if table_kinds and _draw_boolean(random, 60 if table.has_model else 35):
        kind = random.choice(table_kinds)
        return Fault(kind, _draw_strength(random, kind), segment=None if kind == "labels_stop" else segment)
    feature = feature or random.choice(FEATURES)
    own_kinds = ["scale_up", "scale_down", "shift"] if feature in NUMERIC_FEATURES else ["new_category"]
    if not keeps_columns and _draw_boolean(random, 6):
        return Fault("drop_column", feature=feature)
    kind = random.choice(["null", "null", "constant", *own_kinds])
    return Fault(kind, _draw_strength(random, kind), feature, segment)


def _draw_strength(random, kind):
    return random.choice(_STRENGTHS.get(kind, _FEATURE_STRENGTHS))


def _draw_day_count(random, simulation):
    """Draw a number of days. Slow faults, and the time after the last fault, get more."""
    faults = simulation.source.faults
    if LABELS in faults:
        return random.choice([1, 3, 7, 21])
    if ROWS in faults and faults[ROWS].kind == "fade":
        return random.choice([1, 3, 6, 9, 12])
    if not faults and simulation.oracle.pager.open_pages and _draw_boolean(random, 10):
        return 28
    return random.choice([1, 1, 1, 2, 2, 3, 4, 6, 7])


def _draw_boolean(random, percent):
    """Return True with a probability of `percent`. Hypothesis shrinks it to False."""
    return random.randrange(100) >= 100 - percent
