"""A Spark driver for test_s3.py, which runs the monitor for each day once the file `start-DAY` exists.

Usage: python -m tests.deployment.run_daily BASE_URL SIGNAL_DIRECTORY DAY...
"""

import sys
import time
from pathlib import Path

from drift_spark import start_session
from tests import stores

if __name__ == "__main__":
    base_url, signal_directory, *days = sys.argv[1:]
    with start_session() as spark:
        for day in days:
            print(f"waiting for day {day}", flush=True)
            while not Path(signal_directory, f"start-{day}").exists():
                time.sleep(0.005)
            locations = {"source": {"path": f"{base_url}/data"}, "store": {"path": f"{base_url}/store"}}
            stores.create_test_monitor(spark, Path(signal_directory), int(day) + 1, **locations).run()
            print(f"scored day {day}", flush=True)
        time.sleep(600)  # The test kills this process, and treats an earlier exit as a failure.
