"""Read the `actions` table, which records users' acknowledgements, acceptances and mutes."""

from drift_spark.incidents.silences import Action, Silences
from drift_spark.store.arrow_conversion import arrow_to_records
from drift_spark.store.migrations.legacy_levels import fill_action_levels
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import ACTIONS


def read_actions(reader: TableReader) -> list[Action]:
    actions = arrow_to_records(reader.read_table(ACTIONS), Action)
    return fill_action_levels(reader, actions)


def read_silences(reader: TableReader, now: float) -> Silences:
    return Silences(read_actions(reader), now)
