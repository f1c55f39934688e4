"""The demo's config, and its example queries on the store's tables."""

from pathlib import Path

from drift_spark.cli.demo import flights
from drift_spark.config.model import StoreConfig
from drift_spark.core.sql import quote_identifier

DEMO_CONFIG_YAML = """\
name: flights
source: {path: flights, format: parquet}
timestamp: time_hour
window: 1d
timezone: America/New_York
reference: {start: 2013-01-01, end: 2013-02-01}
features: [dep_delay, arr_delay, dep_time, air_time, distance, carrier, dest, tailnum]
segments: [origin]
model:
  task: binary
  score: probability
  prediction: predicted
  label: late
  labels: {source: {path: labels, format: parquet}, key: id}
joint: true
schedule: {stale_after: 0}  # the flights end with 2013, which is no reason for an alert
store: {path: drift}
"""

DEMO_QUERIES = {
    "What happened in the blizzard of 8 and 9 February?": """\
SELECT date(window_start) AS day, feature, kind, severity, message
FROM {alerts}
WHERE segment_key IS NULL AND date(window_start) BETWEEN '2013-02-06' AND '2013-02-11'
ORDER BY day, feature""",
    "Did the drift hurt the model? The last labels have not arrived, so there is only an estimate.": """\
SELECT verdict, count(*) AS days, round(avg(value), 3) AS accuracy, round(avg(estimate), 3) AS estimated
FROM {performance}
WHERE segment_key IS NULL AND metric = 'accuracy'
GROUP BY verdict ORDER BY days DESC""",
}


def prepare_demo(output_directory: Path) -> Path:
    """Write the data and the config unless the config exists, and return the config's path."""
    config_path = output_directory / "flights.yaml"
    if not config_path.exists():
        flights.write_demo_data(output_directory)
        config_path.write_text(DEMO_CONFIG_YAML, encoding="utf-8")
    return config_path


def render_demo_queries(store: StoreConfig) -> dict[str, str]:
    """Return DEMO_QUERIES by title, with references to the Delta tables under `store.path`."""
    table_references = {}
    for table_name in ("alerts", "performance"):
        table_references[table_name] = "delta." + quote_identifier(f"{store.path}/{table_name}")
    return {title: template.format(**table_references) for title, template in DEMO_QUERIES.items()}
