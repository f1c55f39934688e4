"""An entry point for spark-submit that takes the arguments of `drift-spark run`."""

import sys

from drift_spark.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
