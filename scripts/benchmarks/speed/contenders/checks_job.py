"""Time only the driver's statistics and checks, on the counts that a run has stored and in that run's batches."""

from pathlib import Path

import numpy as np

from drift_spark.api import Monitor
from drift_spark.config.load import load_config
from drift_spark.detection.detector import DriftDetector
from drift_spark.pipeline.context.stored_state import read_stored_state
from drift_spark.pipeline.drift.detection import run_detection_stages
from drift_spark.pipeline.drift.scoring import compute_batch_size
from drift_spark.spark.column_batches import split_into_groups
from drift_spark.spark.runtime.session import start_session
from drift_spark.store.tables.result_rows import build_result_rows
from speed.job import Job, JobReport, record_duration, run_requested_step


def evaluate_stored_counts(job: Job) -> JobReport:
    report: JobReport = {}
    config = load_config(Path(job.config_path))
    finding_count = 0
    with start_session() as spark:
        store = Monitor(spark, config).job("score").store
        state = read_stored_state(store, config)
        scored_windows = state.scored_windows
        stored_baseline = state.baselines[1]
        baseline = stored_baseline.baseline
        with record_duration(report, "checks"):
            detector = DriftDetector(baseline, config.alerts, config.calendar)
        for windows in split_into_groups(list(scored_windows.entries), compute_batch_size(stored_baseline)):
            counts = scored_windows.read_counts(windows, baseline)
            preceding_windows = scored_windows.list_preceding_windows(windows[0])
            history_windows = detector.select_history_windows(windows, preceding_windows)
            history_counts = scored_windows.read_counts(history_windows, baseline)
            history_findings = []
            for history_result in scored_windows.read_detection_results(history_windows).values():
                history_findings += history_result.findings
            with record_duration(report, "checks"):
                # The stored counts already have their value profiles, so the profile fetcher does nothing.
                result = run_detection_stages(detector, counts, history_counts, lambda *_: None, history_findings)
                all_segments = np.ones(counts.rows.shape, dtype=bool)
                build_result_rows(baseline, counts, result, all_segments, config.alerts.epsilon)
            finding_count += len(result.findings)
    return report | {"findings": finding_count}


if __name__ == "__main__":
    run_requested_step(evaluate_stored_counts)
