"""An independent implementation of the digests in docs/privacy.md, to list a stored digest's candidate values."""

import hashlib

import numpy as np
import xxhash

PREFIX_BITS = 15


def compute_hash_prefix(value):
    return xxhash.xxh64_intdigest(value.encode(), 42) >> (64 - PREFIX_BITS)


def list_digests(key):
    """Return the digest of each hash prefix, in the order of the prefixes."""
    stream = hashlib.shake_256(key.encode()).digest(8 * 2**PREFIX_BITS)
    order = sorted(range(2**PREFIX_BITS), key=lambda index: stream[8 * index : 8 * index + 8])
    return [f"#h{index:04x}" for index in order]


def count_phone_candidates():
    """Return, by hash prefix, how many of the numbers from 000-0000 to 999-9999 have it."""
    exchanges = [b"%03d-" % number for number in range(1000)]
    lines = [b"%04d" % number for number in range(10_000)]
    hashes = (xxhash.xxh64_intdigest(exchange + line, 42) for exchange in exchanges for line in lines)
    prefixes = np.fromiter(hashes, np.uint64, 10**7) >> np.uint64(64 - PREFIX_BITS)
    return np.bincount(prefixes.astype(np.int64), minlength=2**PREFIX_BITS)


def find_colliding_values():
    """Return two phone numbers that share a digest."""
    value_by_prefix = {}
    for number in range(10_000):
        value = f"555-{number:04}"
        first_value = value_by_prefix.setdefault(compute_hash_prefix(value), value)
        if first_value != value:
            return first_value, value
    raise AssertionError("No two of 10,000 values share a hash prefix")
