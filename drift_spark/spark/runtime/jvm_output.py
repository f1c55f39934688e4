"""Filter the start-up warnings that the JVM prints about Spark's own launch options. No JVM option disables them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

STANDARD_ERROR = 2
_STARTUP_WARNINGS = (
    b"WARNING: Using incubator modules: jdk.incubator.vector",
    b"WARNING: package sun.security.action not in java.base",
)
_DRAIN_TIMEOUT_SECONDS = 1


@contextmanager
def open_filtered_stderr() -> Iterator[int]:
    """Yield a file descriptor for a child's stderr. Every line but those warnings is copied to our stderr.

    Copying continues after the block, until the child exits.
    """
    read_descriptor, write_descriptor = os.pipe()
    thread = Thread(target=_copy_lines, args=(read_descriptor,), name="jvm-stderr", daemon=True)
    thread.start()
    try:
        yield write_descriptor
    except BaseException:
        os.close(write_descriptor)
        thread.join(_DRAIN_TIMEOUT_SECONDS)  # The child's output explains why it failed to start.
        raise
    os.close(write_descriptor)


def _copy_lines(read_descriptor: int) -> None:
    with os.fdopen(read_descriptor, "rb") as lines:
        for line in lines:
            if line.rstrip() in _STARTUP_WARNINGS:
                continue
            with suppress(OSError):  # Keep reading if our stderr is closed, or the child blocks on a full pipe.
                os.write(STANDARD_ERROR, line)
