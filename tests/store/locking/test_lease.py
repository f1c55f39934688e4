import threading
import time
from concurrent.futures import ThreadPoolExecutor

from drift_spark.store.locking.lease import hold_lease


class MemoryLeaseStore:
    """Lease store with S3's strong consistency, and enough latency for requests to interleave."""

    def __init__(self, **lease_times):
        self.lease_times = lease_times

    def write_lease(self, name):
        time.sleep(0.001)
        self.lease_times[name] = time.monotonic()

    def delete_lease(self, name):
        self.lease_times.pop(name, None)

    def list_lease_times(self):
        time.sleep(0.001)
        return dict(self.lease_times)


def test_no_update_under_the_lease_is_lost():
    lease_store = MemoryLeaseStore()
    commits = []

    def append_commit(_):
        with hold_lease(lease_store, "results", expiry=5):
            version = len(commits)
            time.sleep(0.002)
            commits.append(version)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(append_commit, range(20)))
    assert commits == list(range(20))
    assert not lease_store.lease_times


def test_the_lease_of_a_dead_holder_is_acquired_after_its_expiry():
    last_renewal_time = time.monotonic()
    lease_store = MemoryLeaseStore(dead=last_renewal_time)
    with hold_lease(lease_store, "results", expiry=0.2):
        assert time.monotonic() - last_renewal_time > 0.2
        assert "dead" not in lease_store.lease_times


def test_a_live_holder_keeps_the_lease_past_its_expiry():
    lease_store = MemoryLeaseStore()
    order = []

    def acquire_second_lease():
        with hold_lease(lease_store, "results", expiry=0.5):
            order.append("second")

    with hold_lease(lease_store, "results", expiry=0.5):
        waiting_thread = threading.Thread(target=acquire_second_lease)
        waiting_thread.start()
        time.sleep(1)
        order.append("first")
    waiting_thread.join()
    assert order == ["first", "second"]
