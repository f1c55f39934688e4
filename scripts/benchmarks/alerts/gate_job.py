"""Print, as JSON, the partitions of a Parquet file that gate-drift flags. Runs in that package's environment."""

import json
import sys

import gate
import pandas as pd

MIN_HISTORY_PARTITIONS = 14
MAX_HISTORY_PARTITIONS = 90


def main() -> None:
    rows = pd.read_parquet(sys.argv[1])
    columns = [name for name in rows if name != "partition"]
    summaries = gate.summarize(rows, columns=columns, partition_key="partition")
    summaries = sorted(summaries, key=lambda summary: summary.partition)
    flagged_partitions = []
    for index in range(MIN_HISTORY_PARTITIONS, len(summaries)):
        summary = summaries[index]
        history = summaries[max(index - MAX_HISTORY_PARTITIONS, 0) : index]
        if gate.detect_drift(summary, history, cluster=False).is_drifted:
            flagged_partitions.append(int(summary.partition))
    print(json.dumps(flagged_partitions))


if __name__ == "__main__":
    main()
