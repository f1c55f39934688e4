"""Feature importance, as stored in the `baselines` table."""

import pyarrow as pa
import pyarrow.compute as pc

IMPORTANCE_COLUMNS = ("baseline_version", "feature", "importance")


def get_latest_importance(baselines: pa.Table) -> dict[str, float]:
    """Return each feature's importance in the newest baseline, omitting features whose importance is null.

    `baselines` must hold only whole-table rows.
    """
    versions = baselines["baseline_version"]
    is_newest = pc.equal(versions, pc.max(versions))
    newest_rows = baselines.filter(is_newest).to_pylist()
    return {row["feature"]: row["importance"] for row in newest_rows if row["importance"] is not None}
