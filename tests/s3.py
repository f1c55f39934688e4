"""A SeaweedFS S3 server on loopback, and the settings that restrict Spark and pyarrow to that endpoint."""

import json
import os
import shutil
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import pyspark
from pyarrow import fs

from drift_spark.spark.runtime.jars import resolve_maven_jars
from tests.processes import LOOPBACK, find_free_port, start_process, wait_until, write_spark_defaults

ENDPOINT_VARIABLE = "DRIFT_SPARK_TEST_S3"
BUCKET = "lake"
ACCESS_KEY = "test-key"
SECRET_KEY = "test-secret"
REGION = "us-east-1"


@contextmanager
def start_s3_server(directory):
    """Start a server with one empty bucket, and yield the environment variables that a client process needs."""
    identity = {
        "name": "test",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin"],
    }
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {}
    for component in ("master", "volume", "filer", "s3"):
        ports[f"{component}.port"] = find_free_port()
        ports[f"{component}.port.grpc"] = find_free_port()
    endpoint = f"http://{LOOPBACK}:{ports['s3.port']}"
    log_path = directory / "weed.log"
    with start_process(_build_server_command(directory, ports), log_path) as process:
        wait_until(lambda: _is_listening(ports["s3.port"]), process, log_path)
        create_s3_filesystem(endpoint).create_dir(BUCKET)
        write_spark_defaults(directory, _build_spark_settings(endpoint))
        yield {ENDPOINT_VARIABLE: endpoint, "SPARK_CONF_DIR": directory, "AWS_EC2_METADATA_DISABLED": "true"}


def _build_server_command(directory, ports):
    flags = {
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "s3.ip.bind": LOOPBACK,
        "s3.port.iceberg": 0,
        "dir": directory,
        "s3.config": directory / "s3.json",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
        **ports,
    }
    arguments = [f"-{name}={value}" for name, value in flags.items()]
    return [shutil.which("weed"), "server", "-s3", *arguments]


def _is_listening(port):
    with suppress(OSError), socket.create_connection((LOOPBACK, port)):
        return True
    return False


def _build_spark_settings(endpoint):
    spark_jar_directory = Path(pyspark.__file__).parent / "jars"
    hadoop_jar = next(spark_jar_directory.glob("hadoop-client-api-*.jar"))
    hadoop_version = hadoop_jar.stem.rpartition("-")[2]
    s3a_jars = resolve_maven_jars(f"org.apache.hadoop:hadoop-aws:{hadoop_version}")
    return {
        "spark.driver.extraClassPath": os.pathsep.join(map(str, s3a_jars)),
        "spark.hadoop.fs.s3a.endpoint": endpoint,
        "spark.hadoop.fs.s3a.endpoint.region": REGION,
        "spark.hadoop.fs.s3a.path.style.access": "true",
        "spark.hadoop.fs.s3a.access.key": ACCESS_KEY,
        "spark.hadoop.fs.s3a.secret.key": SECRET_KEY,
        "spark.hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }


def create_s3_filesystem(endpoint=None):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    endpoint = endpoint or os.environ[ENDPOINT_VARIABLE]
    return fs.S3FileSystem(
        access_key=ACCESS_KEY,
        secret_key=SECRET_KEY,
        region=REGION,
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    )


def upload_path(path, key, endpoint=None):
    """Upload the file or directory at `path` to `key`, and return its s3a URL."""
    filesystem = create_s3_filesystem(endpoint)
    for file_path in filter(Path.is_file, [path, *path.rglob("*")]):
        key_suffix = str(file_path).removeprefix(str(path))
        with filesystem.open_output_stream(f"{BUCKET}/{key}{key_suffix}", compression=None) as stream:
            stream.write(file_path.read_bytes())
    return f"s3a://{BUCKET}/{key}"


def download_directory(key, directory, endpoint=None):
    """Download every object under the prefix `key` to `directory`."""
    filesystem = create_s3_filesystem(endpoint)
    for file_info in filesystem.get_file_info(fs.FileSelector(f"{BUCKET}/{key}", recursive=True)):
        if not file_info.is_file:
            continue
        target_path = directory / file_info.path.removeprefix(f"{BUCKET}/{key}/")
        target_path.parent.mkdir(parents=True, exist_ok=True)
        with filesystem.open_input_stream(file_info.path, compression=None) as stream:
            target_path.write_bytes(stream.read())
