"""An entry point for spark-submit that takes the arguments of `drift-spark score`."""

import sys

from drift_spark.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
