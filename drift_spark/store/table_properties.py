"""The Delta properties of a new store table.

A table inherits each `spark.databricks.delta.properties.defaults.*` setting that CREATE TABLE does not override.
Every property that can enable a table feature is therefore set explicitly, which keeps the protocol at (1, 2).
"""

from collections.abc import Callable, Iterable

from drift_spark.store.schema import FORMAT_PROPERTY, FORMAT_VERSION

_REQUIRED_PROPERTIES = {
    FORMAT_PROPERTY: str(FORMAT_VERSION),
    "delta.minReaderVersion": "1",
    "delta.minWriterVersion": "2",
    "delta.dataSkippingNumIndexedCols": "3",
    "delta.setTransactionRetentionDuration": "interval 30 days",
}
_FEATURE_OVERRIDES = {
    "delta.ignoreProtocolDefaults": "true",  # Covers `defaults.feature.*`
    "delta.appendOnly": "false",
    "delta.checkpointPolicy": "classic",
    "delta.columnMapping.mode": "none",
    "delta.enableAdaptiveMetadata": "false",
    "delta.enableChangeDataFeed": "false",
    "delta.enableDeletionVectors": "false",
    "delta.enableIcebergCompatV1": "false",
    "delta.enableIcebergCompatV2": "false",
    "delta.enableIcebergCompatV3": "false",
    "delta.enableInCommitTimestamps": "false",
    "delta.enableMaterializePartitionColumnsFeature": "false",
    "delta.enableRowTracking": "false",
    "delta.enableTypeWidening": "false",
    "delta.enableVariantShredding": "false",
    "delta.universalFormat.enabledFormats": "",
}


class TableProperties:
    """The properties for one session, without the overrides that its Delta release does not know."""

    def __init__(self) -> None:
        self._overrides = dict(_FEATURE_OVERRIDES)

    def create_table(self, execute: Callable[[str], object], statement: str) -> None:
        """Call `execute` with the CREATE TABLE `statement` followed by a TBLPROPERTIES clause.

        Delta rejects a property that it does not know, and a managed platform does not expose its Delta version.
        A rejected override is dropped and the statement retried: that release cannot inherit the property either.
        """
        while True:
            overrides = dict(self._overrides)  # Other threads create tables too, and drop overrides meanwhile.
            properties = _REQUIRED_PROPERTIES | overrides
            assignments = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
            try:
                execute(f"{statement} TBLPROPERTIES ({assignments})")
                return
            except Exception as error:
                unknown_key = _find_unknown_key(str(error), overrides)
                if unknown_key is None:
                    raise
                self._overrides.pop(unknown_key, None)


def _find_unknown_key(message: str, keys: Iterable[str]) -> str | None:
    if "DELTA_UNKNOWN_CONFIGURATION" not in message:
        return None
    return next((key for key in keys if key.lower() in message.lower()), None)
