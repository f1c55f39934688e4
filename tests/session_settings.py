"""The settings of the shared test session that differ from the product's."""

from contextlib import contextmanager

COMMON_JVM_OPTIONS = [
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-XX:+IgnoreUnrecognizedVMOptions",  # Only Linux has the next option.
    "-XX:+UseTransparentHugePages",
]
"""The options of every JVM in the tests, including those of subprocesses."""
JVM_OPTIONS = [
    # The product raises the JIT thresholds, which suits a job of seconds. This session lasts minutes.
    "-XX:Tier3InvocationThreshold=200",
    "-XX:Tier3MinInvocationThreshold=100",
    "-XX:Tier3CompileThreshold=2000",
    "-XX:Tier4InvocationThreshold=15000",
    "-XX:Tier4MinInvocationThreshold=2000",
    "-XX:Tier4CompileThreshold=40000",
    "-XX:ReservedCodeCacheSize=512m",
    *COMMON_JVM_OPTIONS,
]
INTERPRETER_SETTINGS = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.subexpressionElimination.enabled": "false",
    "spark.sql.lightweightPlanChangeValidation": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.databricks.delta.history.metricsEnabled": "false",
    "spark.databricks.delta.merge.materializeSource": "none",
    "spark.databricks.delta.merge.repartitionBeforeWrite.enabled": "false",
}
"""For a few thousand rows, optimizing a query and generating its code take longer than interpreting it."""
INTERPRETER_OPTIONS = " ".join(f"-D{key}={value}" for key, value in INTERPRETER_SETTINGS.items())
CODE_GENERATION_SETTINGS = {
    "spark.sql.codegen.wholeStage": "true",
    "spark.sql.codegen.factoryMode": "FALLBACK",
    "spark.sql.constraintPropagation.enabled": "true",
    "spark.sql.subexpressionElimination.enabled": "true",
}
"""Spark's defaults, which the product uses."""


def build_jvm_options(use_interpreter):
    """Return the value of SPARK_SUBMIT_OPTS, which affects neither a running JVM nor a Spark Connect server."""
    options = list(JVM_OPTIONS)
    if use_interpreter:
        options.append(INTERPRETER_OPTIONS)
    return " ".join(options)


@contextmanager
def override_session_conf(spark, settings):
    """Apply `settings` to the session, and restore the previous values on exit."""
    previous_settings = {key: spark.conf.get(key) for key in settings}
    for key, value in settings.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, value in previous_settings.items():
            spark.conf.set(key, value)
