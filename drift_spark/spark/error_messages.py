"""Reduces a Spark exception to a short message, without the source values that the exception may quote."""

import re

from pyspark.errors import AnalysisException

SQL_ERROR_PREFIX = "drift-spark: "
"""The prefix of each `raise_error` message in this package's SQL. Those messages never contain a source value."""

VECTORIZED_READER_SETTING = "spark.sql.parquet.enableVectorizedReader"
_ENCODING_ERROR = r"Unsupported encoding: [A-Z_]+|BinaryToDecimalUpdater\.readValue"
_BINARY_DECIMAL_ERROR = "physicalType: BINARY, logicalType: decimal"
"""Spark 3.5's error for decimals stored as BYTE_ARRAY. A text column that is read as a decimal gives it too."""
_JVM_EXITED = r"Answer from Java side is empty|\[Errno 111\]|\AAn error occurred while calling \S+\Z"
"""py4j's errors for a call without an answer. If the JVM answers with an exception, its stack trace follows."""

_REMEDIES_BY_PATTERN = {
    _ENCODING_ERROR: (
        "Spark's vectorized Parquet reader cannot decode a column, as with BYTE_STREAM_SPLIT or decimals stored as "
        f"BYTE_ARRAY: set {VECTORIZED_READER_SETTING}=false"
    ),
    r"TIMESTAMP\(NANOS": "The files hold nanosecond timestamps: set spark.sql.legacy.parquet.nanosAsLong=true",
    "VALUE.CHARSET": "For other encodings, set spark.sql.legacy.javaCharsets=true",
    "CANNOT_MERGE|Failed merging schema|PARQUET_COLUMN_DATA_TYPE_MISMATCH|cannot be converted": (
        "The files disagree on a column's type: rewrite them with one schema, or as a Delta table"
    ),
    "MALFORMED_RECORD|Malformed records|JsonParseException|JsonEOFException": (
        "A record is not valid JSON. A file must hold one object per line, or one array of objects"
    ),
    "CAST_INVALID_INPUT": "A value does not fit the type that it is cast to or compared with: use try_cast",
    "DELTA_CONFIGURE_SPARK_SESSION|Failed to find (the )?data source: delta": (
        "The session lacks Delta: start it with Delta's jars, extension and catalog, or use `start_session()`"
    ),
    "(?s)Python worker.*ModuleNotFoundError": "`scan: arrow` needs numpy, pandas, pyarrow and xxhash on the executors",
    r"(?s)Python worker.*arrow/row_group_reader\.py": (
        "With `scan: arrow`, pyarrow must be able to read every file on the executors, without Spark's credentials"
    ),
    "S3AFileSystem not found": "Spark needs org.apache.hadoop:hadoop-aws, in the version of its own Hadoop, for S3",
    f"OutOfMemoryError|{_JVM_EXITED}": (
        "Spark may have run out of memory. Give it more with SPARK_DRIVER_MEMORY=4g, or spark-submit's --driver-memory"
    ),
}
_ROW_LEVEL_ERROR = re.compile(
    r"stage failure|SQLSTATE: (22|P0)|Malformed records|exception was thrown from the Python worker"
    r"|(NumberFormat|DateTime|DateTimeParse|Arithmetic|Python|SparkRuntime|SparkUpgrade|TextParsing|Json\w+)Exception"
    r"|Exception: \[(DELTA_VIOLATE|(?!DELTA_|DATA_SOURCE_|INTERNAL_))[A-Z_.]+\] "
)
"""Matches an exception raised while processing a row. Its message may quote that row in any format."""
_INFRASTRUCTURE_ERROR = re.compile(
    r"(FileNotFound|NoSuchFile|AccessDenied|AccessControl|UnknownHost|Connect|SocketTimeout|ClassNotFound|Checksum"
    r"|SchemaColumnConvertNotSupported)Exception: .*|(OutOfMemory|NoClassDefFound|NoSuchMethod)Error: .*"
    r"|No space left on device|ExecutorLostFailure"
)
_ERROR_CLASS = re.compile(r"(?:^|Exception: )\[([A-Z][A-Z_]+(?:\.[A-Z_]+)?)\] ", re.MULTILINE)
_JAVA_EXCEPTION = re.compile(r"(?:^|: )(?:[a-z]\w*\.)+(\w+(?:Exception|Error))\b", re.MULTILINE)
_FILE_URI = re.compile(r"(?:while reading file|converted in file) (\w+:/\S+?)\.?(?:\s|$)")
_QUOTED_VALUE = re.compile(r"(?<!\w)b?(['\"]).*\1")
_OWN_MESSAGE = re.compile(rf"(?:^|Exception: |EXCEPTION\] ){SQL_ERROR_PREFIX}(.*?)(?: SQLSTATE|$)", re.MULTILINE)
_CLASS_NAME_OR_SQLSTATE = re.compile(r"^:? ?([\w$]+\.)+[\w$]+: | SQLSTATE: \w+.*")
_MAX_MESSAGE_LENGTH = 500


def format_exception_message(error: BaseException, *, with_values: bool = False) -> str:
    """Return the first message and the root cause of `error`, followed by a remedy if one is known.

    The result is safe to store and send. If `with_values` is set, it may quote source values, and must be shown only
    on a terminal.
    """
    text = str(error)
    own_message = _OWN_MESSAGE.search(text)
    if own_message:
        return own_message[1]

    error_type = type(error)
    is_query_error = isinstance(error, AnalysisException) and "stage failure" not in text
    if with_values or is_query_error:
        messages = _extract_messages(error, text)
    elif _ROW_LEVEL_ERROR.search(f"{error_type.__name__}: {text}"):
        messages = [_summarize_without_values(error, text)]
    elif isinstance(error, OSError) or error_type.__module__.startswith(("py4j", "pyspark")):
        messages = _extract_messages(error, text)
    else:  # Python and its libraries quote the offending value.
        redacted_messages = [_QUOTED_VALUE.sub("...", message) for message in _extract_messages(error, text)]
        messages = [f"{error_type.__name__}: {message}" for message in redacted_messages]

    for pattern, remedy in _REMEDIES_BY_PATTERN.items():
        if re.search(pattern, text):
            messages.append(remedy)
            break
    return " ".join(dict.fromkeys(messages))


def is_encoding_error(text: str) -> bool:
    """Return whether an exception's text says that the vectorized Parquet reader cannot decode a column.

    The column must have been read with the type that its file declares.
    """
    return bool(re.search(_ENCODING_ERROR, text)) or _BINARY_DECIMAL_ERROR in text


def _extract_messages(error: BaseException, text: str) -> list[str]:
    """Return the first line of `text` and its last "Caused by" line, without class names and SQLSTATE."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        lines = [type(error).__name__]
    if len(lines) > 1 and lines[0].startswith("An error occurred while calling"):
        lines = lines[1:]
    causes = [line.removeprefix("Caused by: ") for line in lines if line.startswith("Caused by: ")]
    messages = [lines[0], *causes[-1:]]
    return [_CLASS_NAME_OR_SQLSTATE.sub("", message)[:_MAX_MESSAGE_LENGTH] for message in messages]


def _summarize_without_values(error: BaseException, text: str) -> str:
    """Return only what cannot contain a source value: the error classes, the file and any infrastructure error."""
    error_classes = _ERROR_CLASS.findall(text)
    if not error_classes:
        error_classes = _JAVA_EXCEPTION.findall(text)[-1:]
    if not error_classes:
        error_classes = [type(error).__name__]

    summary = "Spark failed"
    file_uri = _FILE_URI.search(text)
    if file_uri:
        summary += f" on {file_uri[1]}"
    summary += f" with {', '.join(dict.fromkeys(error_classes))}."
    infrastructure_error = _INFRASTRUCTURE_ERROR.search(text)
    if infrastructure_error:
        summary += f" {infrastructure_error[0][:_MAX_MESSAGE_LENGTH]}"
    return summary
