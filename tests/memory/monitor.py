"""The product's `Monitor` on the in-memory store and scanner."""

import uuid

import pandas as pd
import pyarrow as pa

import tests.memory.scanner  # noqa: F401 - registers MemoryScanner
from drift_spark import Monitor
from drift_spark.core.file_groups import FileInfo
from drift_spark.pipeline.context.sources import MonitorSources
from tests.memory.files import MemoryFile, MemoryListing
from tests.memory.store import MemoryStore, MemoryTables

_ROOT = "/memory"


class MemoryScannerMonitor(Monitor):
    """A monitor that uses `spark` only for its store. `list_files` returns the MemoryFiles at a source's path."""

    def __init__(self, spark, settings, list_files, clock):
        super().__init__(spark, settings, clock=clock)
        self._list_files = list_files

    def _open_sources(self, config, frames, log):
        return _MemorySources(self._list_files, config, frames, log)


class MemoryMonitor(MemoryScannerMonitor):
    """A monitor without Spark, whose store is the MemoryTables `tables`."""

    def __init__(self, settings, tables, list_files, clock):
        super().__init__(None, settings, list_files, clock)
        self._tables = tables

    def _open_store(self):
        return MemoryStore(self._tables, self.config.store, self.config.name, uuid.uuid4().hex)


class _MemorySources(MonitorSources):
    def __init__(self, list_files, config, frames, log):
        super().__init__(None, config, frames, log)
        self._list_files = list_files

    def _resolve_source(self, config):
        return MemoryListing(config, self._list_files(config.path))

    def _open_files(self, listing, files, text_format):
        return listing.open_files(files)


class MemoryPlatform:
    """Directories of source files, one store and a clock, all in memory."""

    def __init__(self, now=0.0):
        self.now = now
        """The time in epoch seconds. Each write of a file, and each reading by a monitor, advances it by 1 ms."""
        self.tables = MemoryTables()
        self._files = {}

    @staticmethod
    def get_path(directory):
        """Return the path by which a config or `Monitor.gate` refers to `directory`."""
        return f"{_ROOT}/{directory}"

    def write_file(self, name, rows, directory="data"):
        """Add or replace a file. `rows` is a pandas frame, an Arrow table, or a mapping from names to arrays."""
        if isinstance(rows, pd.DataFrame):
            rows = {name: pa.array(column) for name, column in rows.items()}
        table = pa.table(rows)
        info = FileInfo(f"{self.get_path(directory)}/{name}", len(table), round(self._advance_clock() * 1000))
        self._files[info.path] = MemoryFile(info, table.replace_schema_metadata())

    def delete_file(self, name, directory="data"):
        del self._files[f"{self.get_path(directory)}/{name}"]

    def create_monitor(self, **settings):
        """Create a monitor. By default, its source is the directory "data" and its timestamp column is `ts`."""
        defaults = {
            "name": "shop",
            "source": {"path": self.get_path("data")},
            "timestamp": "ts",
            "store": {"path": self.get_path("store")},
        }
        return MemoryMonitor(defaults | settings, self.tables, self._list_files, self._advance_clock)

    def read_table(self, name):
        """Return a table of the store as a pandas frame."""
        return self.tables.export_table(name).to_pandas()

    def copy(self):
        """Return an independent platform in the same state. No rows are copied."""
        platform = MemoryPlatform(self.now)
        platform.tables = self.tables.copy()
        platform._files = dict(self._files)
        return platform

    def _list_files(self, path):
        return [file for file_path, file in self._files.items() if file_path.startswith(f"{path}/")]

    def _advance_clock(self):
        self.now += 0.001
        return self.now
