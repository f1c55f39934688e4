"""Run pytest on the installed drift_spark instead of the checkout's. test_install.py starts it.

Usage: python|spark-submit run_pytest.py PYTEST_ARGUMENT...
"""

import sys

import pytest

import drift_spark  # Imported before pytest adds the checkout to `sys.path`.

if __name__ == "__main__":
    print(f"Imported drift_spark from {drift_spark.__file__}")
    sys.exit(pytest.main(sys.argv[1:]))
