"""Data-drift monitoring for ML models, as a batch job on Spark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from drift_spark.core.errors import ConfigError, DriftError

if TYPE_CHECKING:
    from drift_spark.api import Monitor
    from drift_spark.commands.compare import compare
    from drift_spark.spark.runtime.session import start_session

__version__ = "0.3.0"
__all__ = ["ConfigError", "DriftError", "Monitor", "compare", "start_session"]
_MODULE_BY_ATTRIBUTE = {"Monitor": "api", "compare": "commands.compare", "start_session": "spark.runtime.session"}


def __getattr__(name: str) -> Any:
    """Import public names lazily, so that `--help` and config errors do not wait for pyspark to load."""
    if name not in _MODULE_BY_ATTRIBUTE:
        raise AttributeError(name)
    module = import_module(f"{__name__}.{_MODULE_BY_ATTRIBUTE[name]}")
    return getattr(module, name)
