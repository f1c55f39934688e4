"""Encoding of report data as gzipped JSON, which static/data.js decodes with the browser's DecompressionStream."""

import base64
import gzip
from typing import Any

import numpy as np
from pydantic_core import to_json

from drift_spark.core.bins import FloatArray

DISTANCE_DECIMALS = 4
PROPORTION_DECIMALS = 5


def encode_payload(value: Any) -> str:
    """Encode `value` as base64 of gzipped JSON. NaN and infinity become null."""
    json_bytes = to_json(value, inf_nan_mode="null")
    compressed = gzip.compress(json_bytes, compresslevel=4, mtime=0)
    return base64.b64encode(compressed).decode()


def to_rounded_lists(values: FloatArray, decimals: int = 0) -> list[Any]:
    """Convert `values` to nested lists for `encode_payload`, rounded to `decimals`.

    If `decimals` is 0, values are truncated to integers, which are shorter in JSON, and NaN becomes None.
    """
    if decimals:
        return list(np.round(values, decimals).tolist())
    integers = np.nan_to_num(values).astype(np.int64).astype(object)
    integers[np.isnan(values)] = None
    return list(integers.tolist())
