"""A daily run in client mode, with the bundle at /opt/drift on the Airflow worker."""

from datetime import UTC, datetime

from airflow import DAG
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator

with DAG(
    "drift_spark",
    schedule="0 3 * * *",
    start_date=datetime(2025, 3, 1, tzinfo=UTC),
    catchup=False,  # one run scores every window that was missed
    max_active_runs=1,
):
    SparkSubmitOperator(
        task_id="run",
        conn_id="spark_default",
        application="/opt/drift/run.py",
        application_args=["/etc/drift/orders.yaml", "/etc/drift/churn.yaml"],
        jars="/opt/drift/jars/*.jar",
        env_vars={"PYTHONPATH": "/opt/drift/lib"},
        retries=2,
    )
