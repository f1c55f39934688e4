"""The end-to-end scenario in the shared session. tests/deployment runs it on the other Spark versions."""

import pyspark
import pytest

from tests import scenario
from tests.session_settings import override_session_conf

SESSION_SETTINGS = {
    "ansi": {"spark.sql.ansi.enabled": "true"},
    # The defaults of Spark 3.5, which many callers' sessions use.
    "not_ansi": {"spark.sql.ansi.enabled": "false", "spark.sql.execution.arrow.pyspark.enabled": "false"},
}
DEFAULT_MODE = "not_ansi" if pyspark.__version__.startswith("3.") else "ansi"


@pytest.fixture(
    params=[pytest.param(name, marks=[] if name == DEFAULT_MODE else pytest.mark.slow) for name in SESSION_SETTINGS]
)
def session(request, spark):
    """The shared session with the parameter's settings, which are restored afterwards."""
    with override_session_conf(spark, SESSION_SETTINGS[request.param]):
        yield spark


@pytest.mark.usefixtures("code_generation")
def test_the_scenario_matches_numpy(session, tmp_path):
    scenario.run_scenario(session, tmp_path)
