"""The six invariants of alerting hold for generated histories. `python -m tests.invariants` checks many more."""

import ast
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.invariants import history
from tests.invariants.generator import ROUND_COUNT, draw_round, draw_table
from tests.invariants.mutations import MUTATIONS, find_violation
from tests.invariants.simulation import Simulation, replay_history


class MonitorMachine(RuleBasedStateMachine):
    """The oracle checks the invariants after every run, and adds a replayable history to the error."""

    @initialize(random=st.randoms())
    def create_table(self, random):
        self.simulation = Simulation(draw_table(random))

    @rule(random=st.randoms())
    def apply_round(self, random):
        for step in draw_round(random, self.simulation):
            self.simulation.apply_step(step)


TestInvariants = MonitorMachine.TestCase
TestInvariants.settings = settings(
    max_examples=12, stateful_step_count=ROUND_COUNT + 1, phases=[Phase.generate, Phase.shrink]
)


def test_printed_history_replays():
    table = history.Table(row_count=500, reference_days=21)
    steps = [history.StartFault(history.Fault("null", feature="amount")), history.AddDays(2), history.Run()]
    simulation = eval(history.format_history(table, steps), vars(history) | {"replay_history": replay_history})
    assert (simulation.table, simulation.steps) == (table, steps)
    assert [page.subject for page in simulation.oracle.pager.announcements] == [("amount", "missing")]


@pytest.mark.parametrize("module", ["oracle", "episodes", "source", "history", "noise"])
def test_oracle_imports_nothing_from_the_product(module):
    tree = ast.parse(Path(__file__).with_name(f"{module}.py").read_text())
    imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    assert not [statement for statement in imports if "drift_spark" in statement or "tests.memory" in statement]


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTATIONS)
def test_disabled_mechanism_violates_its_invariant(name):
    assert find_violation(MUTATIONS[name]) is not None
