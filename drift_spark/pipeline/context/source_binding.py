"""Binds a monitor to its source, so that a copied config cannot restate another monitor's history."""

import posixpath
from dataclasses import replace

from drift_spark.config.model import DATAFRAME_TABLE, Config
from drift_spark.config.secrets import remove_url_credentials
from drift_spark.core.errors import SourceMismatchError
from drift_spark.core.locations import strip_file_scheme
from drift_spark.spark.sources.source import FRAME_LOCATION
from drift_spark.store.tables.baseline_metadata import SourceBinding
from drift_spark.store.tables.baselines import StoredBaseline


def build_binding(config: Config) -> SourceBinding | None:
    """Return the binding to `config.source`, or None if the source is a DataFrame without a path or a table name."""
    if config.source.table == DATAFRAME_TABLE:
        return None
    return _build_location_binding(str(config.source.path or config.source.table), config.store.path)


def check_binding(config: Config, newest: StoredBaseline | None) -> bool:
    """Raise SourceMismatchError if the monitor is bound to another source that `config.moved_from` does not name.

    Returns whether the source has moved.
    """
    configured = build_binding(config)
    if newest is None or configured is None:
        return False
    bound = newest.metadata.source_binding or _infer_binding(newest, configured)
    if bound is None or _is_same_source(bound, configured):
        return False
    if config.moved_from and _is_same_source(bound, _build_location_binding(config.moved_from, config.store.path)):
        return True
    raise SourceMismatchError(
        f"source: the monitor {config.name!r} in this store reads {bound.location}, and this config reads "
        f"{configured.location}. Nothing was written. To monitor another table, choose another `name`. "
        f"If the table has moved, add `moved_from: {bound.location}` to the config"
    )


def bind_source(config: Config, stored: StoredBaseline) -> StoredBaseline:
    """Return `stored` bound to `config.source`. It is the same object if the binding already matches."""
    configured = build_binding(config)
    bound = stored.metadata.source_binding
    if configured is None or (bound and _is_same_source(bound, configured)):
        return stored
    return set_binding(stored, configured)


def set_binding(stored: StoredBaseline, binding: SourceBinding | None) -> StoredBaseline:
    return replace(stored, metadata=stored.metadata.model_copy(update={"source_binding": binding}))


def _build_location_binding(path_or_table: str, store_path: str | None) -> SourceBinding:
    location = _normalize_location(path_or_table)
    if "/" not in location or store_path is None:
        return SourceBinding(location=location)
    store_location = _normalize_location(store_path)
    # The leading slash keeps the working directory out of the comparison of two URLs.
    relative_path = posixpath.relpath(f"/{location}", f"/{store_location}")
    return SourceBinding(location=location, path_from_store=relative_path)


def _is_same_source(first: SourceBinding, second: SourceBinding) -> bool:
    """Compare locations. A source that was moved or mounted elsewhere together with its store is the same."""
    if first.location == second.location:
        return True
    return first.path_from_store is not None and first.path_from_store == second.path_from_store


def _infer_binding(unbound: StoredBaseline, configured: SourceBinding) -> SourceBinding | None:
    """Derive a binding from the location of the reference period, for a baseline that has none.

    The store's location at that time is unknown. The source counts as moved with the store if its old location
    ends in the same path below their common directory.
    """
    has_separate_reference = unbound.metadata.scoring_start is None
    if has_separate_reference or unbound.origin.source == FRAME_LOCATION:
        return None
    location = _normalize_location(unbound.origin.source)
    if configured.path_from_store and location.endswith("/" + configured.path_from_store.rpartition("../")[2]):
        return SourceBinding(location=location, path_from_store=configured.path_from_store)
    return SourceBinding(location=location)


def _normalize_location(location: str) -> str:
    """Remove credentials and the differences in spelling that name the same path or table."""
    if "/" not in location:
        return location.replace("`", "").lower()
    return strip_file_scheme(remove_url_credentials(location)).rstrip("/")
