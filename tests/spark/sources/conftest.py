import os
import uuid

import pytest

from drift_spark.config.model import SourceConfig
from drift_spark.spark.sources.source import open_source
from tests import s3


@pytest.fixture
def open_path(spark, tmp_path):
    """Yield a function that opens a path under `tmp_path`, or a copy on S3 if the slow tests started a server."""
    sources = []

    def open_and_track(path, baseline_format=None, **settings):
        if s3.ENDPOINT_VARIABLE in os.environ:
            path = s3.upload_path(tmp_path, uuid.uuid4().hex) + str(path).removeprefix(str(tmp_path))
        sources.append(open_source(spark, SourceConfig(path=str(path), **settings), baseline_format=baseline_format))
        return sources[-1]

    yield open_and_track
    for source in sources:
        source.close()
