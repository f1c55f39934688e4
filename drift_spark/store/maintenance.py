"""Create a store's tables and views, and compact the tables."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import resources

from drift_spark.core.sql import quote_literal, quote_table_name
from drift_spark.store.commits import CommitConflictError
from drift_spark.store.schema import BASELINES, TABLES, TableDefinition
from drift_spark.store.writer import DeltaWriter

_CREATE_THREAD_COUNT = 4
_COMMAND_REFUSED_PATTERN = re.compile(
    r"PERMISSION_DENIED|INSUFFICIENT_PERMISSIONS|UNSUPPORTED_\w*(OPERATION|FEATURE|VACUUM|MANAGED)|COMMAND_NOT_SUPPORTED"
    r"|AccessControlException|[Cc]atalog-managed"
)
log = logging.getLogger(__name__)


def initialize_store(store: DeltaWriter) -> None:
    """Create the missing tables and, in a catalog, the views."""
    other_tables = [table for table in TABLES if table is not BASELINES]
    with ThreadPoolExecutor(_CREATE_THREAD_COUNT) as pool:
        list(pool.map(store.ensure_table, other_tables))
    store.ensure_table(BASELINES)  # Created last, because its format version is taken as that of the whole store.
    if store.config.schema_:
        _create_views(store, store.config.schema_)


def _create_views(store: DeltaWriter, schema: str) -> None:
    template = (resources.files(__package__) / "views.sql").read_text()
    script = template.replace("drift.", f"{quote_table_name(schema)}.")
    for statement in script.split(";")[:-1]:
        store.spark.sql(statement).collect()


def compact_tables(store: DeltaWriter) -> None:
    """Merge the monitor's small files in the tables that are due, and delete files unreferenced for a week.

    A history table is compacted together with the table whose rows it archives.
    """
    monitor_predicate = f"monitor = {quote_literal(store.monitor)}"
    for table in TABLES:
        is_due = table.name.removesuffix("_history") in store.due_for_compaction
        if not is_due or not store.has_table(table):
            continue
        sql_name = store.get_sql_name(table)
        with suppress(CommitConflictError):  # A later compaction covers the table.
            _execute_if_allowed(store, table, f"OPTIMIZE {sql_name} WHERE {monitor_predicate}")
            _execute_if_allowed(store, table, f"VACUUM {sql_name}")
    store.due_for_compaction.clear()


def _execute_if_allowed(store: DeltaWriter, table: TableDefinition, statement: str) -> None:
    """Run `statement`, ignoring a refusal: a catalog that manages its tables compacts them itself."""
    try:
        store.execute_sql(table, statement)
    except Exception as error:
        if not _COMMAND_REFUSED_PATTERN.search(str(error)[:2000]):
            raise
        command = statement.split()[0]
        log.info("The platform does not allow %s on %s", command, table.name)
