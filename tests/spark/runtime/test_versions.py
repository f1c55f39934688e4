import pytest

from drift_spark import ConfigError
from drift_spark.spark.runtime.versions import check_java_version, get_delta_coordinate


@pytest.mark.parametrize(
    ("spark_version", "artifact"),
    [
        ("3.5.10", "delta-spark_2.12:3.3.3"),
        ("4.0.6", "delta-spark_2.13:4.0.1"),
        ("4.1.4", "delta-spark_4.1_2.13:4.4.1"),
        ("4.2.1", "delta-spark_4.2_2.13:4.4.1"),
        ("4.3.0", "delta-spark_4.3_2.13:4.5.0"),
    ],
)
def test_each_spark_line_has_its_delta_artifact(spark_version, artifact):
    assert get_delta_coordinate(spark_version) == f"io.delta:{artifact}"


def test_an_unsupported_spark_is_refused_with_the_supported_lines():
    with pytest.raises(ConfigError, match=r"Spark 3\.4\.4 is not supported; these are: 3\.5, .*4\.3"):
        get_delta_coordinate("3.4.4")


@pytest.mark.parametrize(
    ("spark_version", "supported_java", "unsupported_java"),
    [("3.5.10", "1.8.0_392", "21.0.2"), ("4.1.4", "21", "25.0.1"), ("4.2.0", "25", "11"), ("4.3.0", "25.0.1", "11")],
)
def test_an_incompatible_java_version_is_rejected(spark_version, supported_java, unsupported_java):
    check_java_version(spark_version, supported_java)
    with pytest.raises(ConfigError, match="Set JAVA_HOME to Java 17"):
        check_java_version(spark_version, unsupported_java)
