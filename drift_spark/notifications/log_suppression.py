"""Keeps a channel's URL out of the host process's logs while Apprise uses it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_SUPPRESSED = ContextVar("drift_spark_logs_suppressed", default=False)


class _SuppressionFilter(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        # Some Apprise plugins log from their own threads, which do not inherit the context variable.
        is_from_apprise = record.name.partition(".")[0] == "apprise"
        return not (_IS_SUPPRESSED.get() or is_from_apprise)


@contextmanager
def suppress_logs() -> Iterator[None]:
    """Drop the calling thread's log records, and Apprise's, until the block exits.

    Apprise, urllib3 and oauthlib all log URLs or tokens. The filter is added to handlers as well as loggers, so it also
    covers loggers that are created inside the block.
    """
    registered = list(logging.root.manager.loggerDict.values())
    loggers = [logging.root, *(logger for logger in registered if isinstance(logger, logging.Logger))]
    filterers: set[logging.Filterer] = set(loggers)
    for logger in loggers:
        filterers.update(logger.handlers)
    if logging.lastResort:
        filterers.add(logging.lastResort)

    log_filter = _SuppressionFilter()
    token = _IS_SUPPRESSED.set(True)
    for filterer in filterers:
        filterer.addFilter(log_filter)
    try:
        yield
    finally:
        for filterer in filterers:
            filterer.removeFilter(log_filter)
        _IS_SUPPRESSED.reset(token)
