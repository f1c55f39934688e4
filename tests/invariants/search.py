"""Check the history of a seed, and shorten a history that fails."""

import logging
import time
from collections import Counter
from concurrent.futures import Executor, Future
from random import Random
from typing import NamedTuple

import pyarrow as pa
from threadpoolctl import threadpool_limits

from drift_spark.pipeline.context import stored_state
from tests.invariants.generator import ROUND_COUNT, draw_clean_round, draw_round, draw_table
from tests.invariants.history import format_history
from tests.invariants.oracle import InvariantViolation
from tests.invariants.simulation import Simulation, replay_history

SEEDS_PER_TABLE = 10
"""Consecutive seeds share a table, and so its first baseline."""
_SEEDS_PER_CLEAN_HISTORY = 30


class Outcome(NamedTuple):
    seed: int
    statistics: Counter
    """How often each kind of step, each premise and each exemption occurred."""
    cpu_seconds: float
    invariant: int | str | None = None
    """The invariant that was violated, "noise", or "error" for an exception in the product."""
    rule: str | None = None
    report: str | None = None


class _InlineExecutor(Executor):
    """Runs each task in the calling thread, since an in-memory store has no latency for threads to hide."""

    def submit(self, function, /, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def configure_worker():
    """Silence the runs' notes, and use one thread: the arrays are too small to gain from more."""
    logging.disable()
    pa.set_cpu_count(1)
    threadpool_limits(1)
    stored_state.ThreadPoolExecutor = _InlineExecutor


def check_seed(seed, should_shorten=False):
    """Draw and check the history of `seed`."""
    start_time = time.process_time()
    table = draw_table(Random(f"table {seed // SEEDS_PER_TABLE}"))
    random = Random(seed)
    is_clean = seed % _SEEDS_PER_CLEAN_HISTORY == _SEEDS_PER_CLEAN_HISTORY - 1
    simulation = None
    try:
        simulation = Simulation(table)
        for _ in range(ROUND_COUNT):
            for step in draw_clean_round(random) if is_clean else draw_round(random, simulation):
                simulation.apply_step(step)
    except Exception as error:
        steps = simulation.steps if simulation else []
        cpu_seconds = time.process_time() - start_time
        steps, failure = shorten_history(table, steps, error) if should_shorten else (steps, error)
        invariant, rule = _classify_error(failure)
        report = f"seed {seed}: {type(failure).__name__}: {failure}\n{format_history(table, steps)}"
        return Outcome(seed, Counter(), cpu_seconds, invariant, rule, report)
    return Outcome(seed, _collect_statistics(simulation, is_clean), time.process_time() - start_time)


def shorten_history(table, steps, error):
    """Remove each step without which the history fails in the same way. Return the remaining steps and their error."""
    for index in reversed(range(len(steps) - 1)):
        candidate_steps = steps[:index] + steps[index + 1 :]
        try:
            replay_history(table, *candidate_steps)
        except Exception as candidate_error:
            if _classify_error(candidate_error) == _classify_error(error):
                steps = candidate_steps
                error = candidate_error
    return steps, error


def _classify_error(error):
    if isinstance(error, InvariantViolation):
        return error.invariant, error.rule
    return "error", type(error).__name__


def _collect_statistics(simulation, is_clean):
    oracle = simulation.oracle
    statistics = Counter(oracle.statistics)
    statistics.update(f"step: {type(step).__name__}" for step in simulation.steps)
    statistics.update(f"step: Run with {run.failure}" for run in oracle.runs if run.failure)
    day_count = simulation.source.day_count - simulation.table.reference_days
    statistics["noise: days"] = day_count
    statistics["noise: unexplained pages"] = oracle.unexplained_page_count
    if is_clean:
        statistics["clean: days"] = day_count
        statistics["clean: pages"] = len(oracle.pager.announcements)
        statistics["clean: incidents"] = len({event.incident_id for event in oracle.chat.events})
    return statistics
