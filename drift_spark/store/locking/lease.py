"""A lease that serializes commits to a table on S3, where Delta's default log store is safe for one driver only.

A process writes its own lease file and then lists all lease files. S3 listings are strongly consistent, so of two
processes that do this concurrently, at least one sees the other's file and backs off. A conditional PUT would also
work, but Hadoop supports it only from 3.4.2, which ships with Spark 4.1.
"""

import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, Protocol

from drift_spark.core.errors import DriftError

log = logging.getLogger(__name__)
LEASE_EXPIRY_SECONDS = 90.0
"""A lease that has not been renewed for this long is assumed to belong to a dead process."""
_RENEWALS_PER_EXPIRY = 9
_ACQUIRE_TIMEOUT_SECONDS = 3600
_MAX_BACKOFF_SECONDS = 4


class LeaseStore(Protocol):
    def write_lease(self, name: str) -> None: ...

    def delete_lease(self, name: str) -> None: ...

    def list_lease_times(self) -> Mapping[str, float]:
        """Return each lease's last write time in seconds, by the storage's clock, so that clock skew is harmless."""


class HadoopLeaseStore:
    """Leases as empty files in `directory`, accessed with Spark's Hadoop configuration and credentials."""

    def __init__(self, spark: Any, directory: str) -> None:
        self._path_class = spark._jvm.org.apache.hadoop.fs.Path
        self._directory = self._path_class(directory)
        hadoop_conf = spark._jsparkSession.sessionState().newHadoopConf()
        self._file_system = self._directory.getFileSystem(hadoop_conf)

    def write_lease(self, name: str) -> None:
        path = self._path_class(self._directory, name)
        overwrite = True
        with closing(self._file_system.create(path, overwrite)):
            pass

    def delete_lease(self, name: str) -> None:
        path = self._path_class(self._directory, name)
        recursive = False
        self._file_system.delete(path, recursive)

    def list_lease_times(self) -> dict[str, float]:
        statuses = self._file_system.listStatus(self._directory)
        return {status.getPath().getName(): status.getModificationTime() / 1000 for status in statuses}


@contextmanager
def hold_lease(lease_store: LeaseStore, table_name: str, expiry: float = LEASE_EXPIRY_SECONDS) -> Iterator[None]:
    """Block until the lease is acquired, and hold it while the context is open.

    A background thread renews the lease, so it expires, after `expiry` seconds, only if the process dies or hangs.
    """
    lease_name = uuid.uuid4().hex
    released = threading.Event()

    def renew_lease() -> None:
        while not released.wait(expiry / _RENEWALS_PER_EXPIRY):
            with suppress(Exception):  # Several more renewals are attempted before the lease expires.
                lease_store.write_lease(lease_name)

    renewal_thread = threading.Thread(target=renew_lease, daemon=True)
    try:
        _acquire_lease(lease_store, lease_name, table_name, expiry)
        renewal_thread.start()
        yield
    finally:
        released.set()
        if renewal_thread.is_alive():
            renewal_thread.join()
        with suppress(Exception):  # A lease that cannot be deleted expires.
            lease_store.delete_lease(lease_name)


def _acquire_lease(lease_store: LeaseStore, lease_name: str, table_name: str, expiry: float) -> None:
    """Retry with randomized exponential backoff until every other lease is absent or expired."""
    deadline = time.monotonic() + _ACQUIRE_TIMEOUT_SECONDS
    max_delay = expiry / 500
    while time.monotonic() < deadline:
        lease_store.write_lease(lease_name)
        other_leases = dict(lease_store.list_lease_times())
        storage_time = other_leases.pop(lease_name, None)
        if storage_time is not None and all(storage_time - written_at > expiry for written_at in other_leases.values()):
            for expired_name in other_leases:
                lease_store.delete_lease(expired_name)
            return
        lease_store.delete_lease(lease_name)
        log.debug("Waiting for another run to finish its commit to %s", table_name)
        time.sleep(random.uniform(0, max_delay))
        max_delay = min(2 * max_delay, _MAX_BACKOFF_SECONDS)
    raise DriftError(
        f"Another run has been committing to {table_name} for an hour. Nothing is lost; run this one again"
    )
