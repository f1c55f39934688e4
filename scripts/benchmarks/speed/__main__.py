"""Time drift-spark and its alternatives on generated data. Requires Linux; use an otherwise idle machine.

Each case prints a Markdown table and saves JSON under WORK/results. A ratio is a row's time divided by the
first row's. The cases of one invocation share the runs that they have in common.
"""

import argparse
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from speed import inputs, output
from speed.cases import daily, interfaces, peers, scaling
from speed.environments import PEER_PYTHON, REPOSITORY_ROOT
from speed.measure import BenchmarkError
from speed.output import ResultRow
from speed.runner import Runner

Case = Callable[[Runner], Iterator[ResultRow]]
CASES: dict[str, Case] = {
    "scans": peers.compare_scans,
    "textbook": peers.compare_with_textbook_job,
    **{peer: partial(peers.compare_with_peer, peer) for peer in peers.PEER_ROW_COUNTS},
    "engines": peers.compare_with_engines,
    "counting": peers.compare_counting,
    "baseline": peers.compare_baseline_with_nannyml,
    "daily": daily.measure_daily_run,
    "rows": scaling.compare_row_counts,
    "features": scaling.compare_feature_counts,
    "windows": scaling.compare_window_counts,
    "segments": scaling.measure_segment_overhead,
    "wide-plain": scaling.measure_wide_table,
    "wide-segments": scaling.measure_wide_table_with_segments,
    "huge": scaling.measure_huge_table,
    "entries": interfaces.compare_entry_points,
    "commands": interfaces.measure_commands,
    "sources": interfaces.compare_source_formats,
    "shapes": scaling.compare_table_shapes,
    "labels": interfaces.measure_label_overhead,
    "joint": interfaces.measure_joint_drift_overhead,
}
GROUPS = {
    "main": [
        "scans",
        "duckdb",
        "polars-ds",
        "nannyml",
        "textbook",
        "labels",
        "segments",
        "engines",
        "baseline",
        "daily",
        "sources",
        "entries",
    ],
    "peers": list(peers.PEER_ROW_COUNTS),
    "scaling": ["rows", "features", "windows"],
    "wide": ["wide-plain", "wide-segments"],
    "interfaces": ["entries", "commands", "sources", "shapes", "labels", "joint"],
    "all": list(CASES),
}
PREPARE = "prepare"


def main() -> int:
    """Run the requested cases. Return 1 if any of them failed, and 0 otherwise."""
    options = _build_parser().parse_args()
    peer_row_counts = peers.PEER_ROW_COUNTS | dict(options.peer_rows)
    runner = Runner(options.work.resolve(), options.scale, options.timeout, options.peer_python, peer_row_counts)
    case_names = _expand_groups(options.cases)
    if PREPARE in case_names:
        case_names.remove(PREPARE)
        inputs.generate_inputs(runner)
        for peer in peers.PEER_ROW_COUNTS:
            runner.ensure_peer_environment(peer)
    if not case_names:
        return 0

    machine = f"{output.describe_machine()}; heap of {runner.spark_properties['spark.driver.memory']}"
    print(machine, flush=True)
    rounds_by_case: dict[str, list[list[ResultRow]]] = {name: [] for name in case_names}
    exit_status = 0
    # Each round runs every case, so that a period of high load on the machine affects all contenders.
    for _ in range(options.repeat):
        runner.score_cache.clear()
        for name in case_names:
            rows = _run_case(name, runner, machine)
            if rows is None:
                exit_status = 1
            else:
                rounds_by_case[name].append(rows)
    if options.repeat > 1:
        for name, rounds in rounds_by_case.items():
            table = output.format_markdown(output.compute_medians(rounds))
            print(f"\n## {name}, medians\n\n{table}\n")
    return exit_status


def _expand_groups(requested_names: Sequence[str]) -> list[str]:
    """Replace each group's name with its cases, and remove duplicates."""
    case_names = []
    for name in requested_names:
        case_names += GROUPS.get(name, [name])
    return list(dict.fromkeys(case_names))


def _run_case(name: str, runner: Runner, machine: str) -> list[ResultRow] | None:
    """Run a case, and print and save its rows. If it fails, print and save its rows so far, and return None."""
    rows = []
    failure = None
    try:
        for row in CASES[name](runner):
            rows.append(row)
    except BenchmarkError as error:
        failure = str(error)
    print(f"\n## {name}\n\n{_describe_case(CASES[name])}\n\n{output.format_markdown(rows)}\n", flush=True)
    if failure:
        print(f"FAILED: {failure}\n", flush=True)
    results_directory = runner.work_directory / "results"
    output.save_results(results_directory, name, rows, machine=machine, scale=runner.scale, failure=failure)
    return None if failure else rows


def _describe_case(case: Case) -> str:
    function = case.func if isinstance(case, partial) else case
    return inspect.getdoc(function) or ""


def _parse_peer_rows(text: str) -> tuple[str, int]:
    peer, _, row_count = text.partition("=")
    if peer not in peers.PEER_ROW_COUNTS or not row_count.isdigit():
        raise argparse.ArgumentTypeError(f"expected PEER=ROWS, where PEER is one of {', '.join(peers.PEER_ROW_COUNTS)}")
    return peer, int(row_count)


def _build_parser() -> argparse.ArgumentParser:
    descriptions = {name: _describe_case(case) for name, case in CASES.items()}
    descriptions |= {name: ", ".join(case_names) for name, case_names in GROUPS.items()}
    descriptions["all"] = "Run every case."
    descriptions[PREPARE] = "Generate the data and build the peers' environments now, instead of on first use."
    case_list = "\n".join(f"  {name:15}{description}" for name, description in descriptions.items())
    default_peer_rows = ", ".join(f"{peer}={row_count}" for peer, row_count in peers.PEER_ROW_COUNTS.items())

    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog=f"cases:\n{case_list}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="+", choices=list(descriptions), metavar="CASE")
    parser.add_argument(
        "--work",
        type=Path,
        default=REPOSITORY_ROOT / "out" / "bench",
        help="directory for data and results; default: out/bench",
    )
    parser.add_argument("--scale", type=float, default=1, help="factor on every input's rows; 0.01 is a smoke test")
    parser.add_argument("--repeat", type=int, default=1, help="number of rounds; more than 1 also prints medians")
    parser.add_argument("--timeout", type=float, default=3600, help="timeout of a run in seconds; default: %(default)s")
    parser.add_argument(
        "--peer-python", default=PEER_PYTHON, help="Python that creates the peers' environments; default: %(default)s"
    )
    parser.add_argument(
        "--peer-rows",
        type=_parse_peer_rows,
        action="append",
        default=[],
        metavar="PEER=ROWS",
        help=f"number of rows in a peer's input; default: {default_peer_rows}",
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())
