"""Time a command, and sample the memory and CPU time of all its processes from Linux's /proc."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from speed.job import JobReport

POLL_INTERVAL_SECONDS = 0.2
SHUTDOWN_TIMEOUT_SECONDS = 20
"""How long to wait for a JVM to exit. It outlives the Python process that started it, and would slow the next run."""
LOG_TAIL_CHARACTERS = 1500


class BenchmarkError(Exception):
    """A run that failed or gave a wrong result."""


@dataclass
class Measurement:
    """The cost of one run. The field names are keys of the saved JSON."""

    seconds: float = 0
    python_mb: float = 0
    """The peak resident memory, summed over the driver and any workers."""
    jvm_mb: float = 0
    python_cpu_seconds: float = 0
    jvm_cpu_seconds: float = 0
    job_report: JobReport = field(default_factory=dict)
    """The contender's own report."""


@dataclass(frozen=True)
class _ProcessUsage:
    pid: int
    is_jvm: bool
    peak_mb: float
    cpu_seconds: float


def measure_command(
    command: Sequence[str | Path], directory: Path, env: Mapping[str, str], timeout_seconds: float
) -> Measurement:
    """Run `command` in `directory`, with its output in log.txt there.

    Raise `BenchmarkError` if it times out or exits with a non-zero status.
    """
    measurement = Measurement()
    finished = threading.Event()
    log_path = directory / "log.txt"
    with log_path.open("w") as log:
        start_time = time.perf_counter()
        child = subprocess.Popen(
            command, cwd=directory, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    session_id = child.pid
    sampler = threading.Thread(target=_sample_usage, args=(session_id, measurement, finished))
    sampler.start()
    try:
        exit_status = child.wait(timeout_seconds)
        measurement.seconds = time.perf_counter() - start_time
        _wait_for_shutdown(session_id)
    except subprocess.TimeoutExpired:
        raise BenchmarkError(f"timed out after {timeout_seconds:.0f} s; see {log_path}") from None
    finally:
        finished.set()
        sampler.join()
        _kill_session(session_id)
        child.wait()
    if exit_status:
        log_tail = log_path.read_text(errors="replace")[-LOG_TAIL_CHARACTERS:]
        raise BenchmarkError(f"exit status {exit_status}; {log_path} ends with:\n{log_tail}")
    return measurement


def _sample_usage(session_id: int, measurement: Measurement, finished: threading.Event) -> None:
    """Update the memory and CPU fields of `measurement` until `finished` is set."""
    latest_by_pid: dict[int, _ProcessUsage] = {}
    while not finished.wait(POLL_INTERVAL_SECONDS):
        processes = _list_session_processes(session_id)
        latest_by_pid.update({process.pid: process for process in processes})
        jvm_peaks = [process.peak_mb for process in processes if process.is_jvm]
        python_peaks = [process.peak_mb for process in processes if not process.is_jvm]
        # A JVM that forks is briefly listed twice, so JVMs are not summed.
        measurement.jvm_mb = max([measurement.jvm_mb, *jvm_peaks])
        measurement.python_mb = max(measurement.python_mb, sum(python_peaks))
    all_processes = latest_by_pid.values()
    measurement.jvm_cpu_seconds = sum(process.cpu_seconds for process in all_processes if process.is_jvm)
    measurement.python_cpu_seconds = sum(process.cpu_seconds for process in all_processes if not process.is_jvm)


def _list_session_processes(session_id: int) -> list[_ProcessUsage]:
    processes = []
    for entry in Path("/proc").iterdir():
        if not entry.name.isdigit():
            continue
        pid = int(entry.name)
        with suppress(OSError, IndexError):  # The process may exit while it is being read.
            if os.getsid(pid) == session_id:
                processes.append(_read_process_usage(pid))
    return processes


def _read_process_usage(pid: int) -> _ProcessUsage:
    directory = Path(f"/proc/{pid}")
    status = (directory / "status").read_text()
    peak_kb = int(status.split("VmHWM:")[1].split()[0])
    # The command name, in parentheses, may contain spaces, so fields are counted from its end.
    stat_fields = (directory / "stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = stat_fields[11:13]
    cpu_seconds = (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")
    is_jvm = (directory / "exe").readlink().name == "java"
    return _ProcessUsage(pid, is_jvm, peak_kb / 1024, cpu_seconds)


def _wait_for_shutdown(session_id: int) -> None:
    deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
    while _list_session_processes(session_id) and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL_SECONDS)


def _kill_session(session_id: int) -> None:
    for process in _list_session_processes(session_id):
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
