from py4j.protocol import Py4JError

from drift_spark.spark.error_messages import format_exception_message


def test_a_call_that_the_jvm_does_not_answer_suggests_more_memory():
    assert "out of memory" in format_exception_message(Py4JError("An error occurred while calling o895.getResult"))


def test_a_call_that_the_jvm_answers_with_a_trace_does_not_suggest_more_memory():
    error = Py4JError("An error occurred while calling o895.getResult. Trace:\npy4j.Py4JException: no such method")
    assert "out of memory" not in format_exception_message(error)
