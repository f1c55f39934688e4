"""Text and embedding descriptors, compared with values computed in Python."""

import numpy as np
import pyarrow as pa
import pytest

from drift_spark.core.bins import BinSpec
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.descriptors.descriptor_columns import add_descriptor_columns, fit_descriptors
from drift_spark.spark.descriptors.topics import TopicAssigner
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.source import create_frame_source
from drift_spark.store.spark_arrow import arrow_to_dataframe
from tests.stores import (
    create_test_monitor,
    dump_store_text,
    extract_report_text,
    generate_days,
    get_day_start,
    read_store_table,
    write_source_file,
)

ENGLISH = ["parcel", "arrived", "yesterday", "damaged", "courier", "friendly", "refund", "quickly", "thanks", "again"]
SPANISH = ["paquete", "llegó", "ayer", "dañado", "mensajero", "amable", "reembolso", "rápido", "gracias", "nuevo"]
TOPICS = np.random.default_rng(0).normal(size=(9, 24))


def generate_sentences(rng, row_count, words, length):
    return [" ".join(sentence_words) for sentence_words in rng.choice(words, (row_count, length))]


def generate_unit_vectors(rng, row_count, topics=TOPICS[:-1]):
    points = topics[rng.integers(0, len(topics), row_count)] + rng.normal(0, 0.4, (row_count, 24))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


def collect_columns(source, names, spans=None):
    """Return one tuple of the values of `names` for each row of `source` in `spans`."""

    def build_columns(schema_group):
        return [schema_group.find_field(name).sql for name in names]

    return [tuple(values) for _timestamp, *values in source.select_rows(build_columns, spans).collect()]


@pytest.mark.every_spark
def test_text_and_embedding_descriptors_match_expected_values_per_row(spark):
    def create_source(texts, arrays):
        table = pa.table({"c": texts, "e": pa.array(arrays, pa.list_(pa.float32()))})
        return create_frame_source(arrow_to_dataframe(spark, table))

    rng = np.random.default_rng(1)
    reference = create_source(generate_sentences(rng, 900, ENGLISH, 4), generate_unit_vectors(rng, 900).tolist())
    descriptors = fit_descriptors(ReferenceRows(reference, None, 900), ["c"], ["e"])
    expected_by_text = {
        "Parcel arrived, muy dañado": (False, 26, "Latin", 0.5),
        "посылка OK": (False, 10, "Cyrillic", 1),
        "荷物が届いた": (False, 6, "Japanese", 1),
        "thanks again π": (False, 14, "Latin", 1 / 3),
        "12 !": (False, 4, "no letters", 1),
        " \u00a0\n": (True, None, None, None),
        "": (True, None, None, None),
        None: (True, None, None, None),
    }
    valid_vectors = np.vstack([generate_unit_vectors(rng, 1), -7 * generate_unit_vectors(rng, 1)])
    centres = np.array(descriptors.clusters["e"].centres)
    invalid_vectors = [[0.0] * 24, [float("nan")] * 24, [None] + [1.0] * 23, [1.0] * 23, [], None]
    source = create_source(list(expected_by_text), [*valid_vectors.tolist(), *invalid_vectors])
    names = ["c.empty", "c.length", "c.script", "c.unknown_words", "e.cluster", "e.distance", "e.norm"]
    rows = collect_columns(add_descriptor_columns(source, descriptors), names)

    assert [row[:4] for row in rows] == list(expected_by_text.values())
    embedding_rows = [row[4:] for row in rows]
    for embedding_row, vector, norm in zip(embedding_rows[:2], valid_vectors, (1, 7), strict=True):
        distances = np.linalg.norm(centres - vector / norm, axis=1)
        assert embedding_row == (f"cluster {distances.argmin() + 1}", pytest.approx(distances.min(), abs=6e-4), norm)
    invalid_clusters = ["zero vector", "NaN", "NaN", "wrong length", "wrong length", None]
    assert embedding_rows[2:] == [(cluster, None, None) for cluster in invalid_clusters]


@pytest.mark.every_spark
def test_the_rows_of_a_new_topic_are_marked_in_their_own_window(spark):
    """The topic is shifted by less than a row's own noise, so no single row is an outlier."""
    rng = np.random.default_rng(3)
    length = 200

    def generate_vectors(row_count, shift=0.0):
        return (1 + rng.normal(size=(row_count, length)) + shift * (-1) ** np.arange(length)).tolist()

    def create_source(days, arrays):
        columns = {
            "ts": [get_day_start(day) for day in days],
            "id": range(len(days)),
            "e": pa.array(arrays, pa.list_(pa.float32())),
        }
        frame = arrow_to_dataframe(spark, pa.table(columns)).repartition(3)
        return create_frame_source(frame).with_timestamp_parser(TimestampParser("ts", None, "UTC", None))

    reference = create_source([0] * 2000, generate_vectors(2000))
    descriptors = fit_descriptors(ReferenceRows(reference, None, 2000), [], ["e"])
    invalid_vectors = [[0.0] * length, [float("nan")] * length, [None] + [1.0] * (length - 1), [1.0], None]
    first_day = generate_vectors(500)
    second_day = [*generate_vectors(50, shift=0.7), *generate_vectors(450), *invalid_vectors]
    current_source = create_source([1] * 500 + [2] * 505, first_day + second_day)
    spans = [(int(get_day_start(day).timestamp()), int(get_day_start(day + 1).timestamp())) for day in (1, 2)]
    request = CountRequest(spans, [BinSpec("e.topic", "categorical")])
    described_source = add_descriptor_columns(current_source, descriptors)
    labelled_source = TopicAssigner(descriptors).assign_topics(described_source, request)
    rows = collect_columns(labelled_source, ["id", "e.topic"], request.spans)
    topics = [topic for _row_id, topic in sorted(rows)]
    assert topics[500:550].count("new topic") >= 45
    assert (topics[:500] + topics[550:1000]).count("known topic") >= 944
    assert topics[1000:] == [None] * 5


@pytest.mark.slow
def test_a_minimal_config_detects_a_new_language_and_a_new_embedding_model(spark, tmp_path):
    rows = generate_days(0, 13, n=500)[["ts", "x"]]
    rng = np.random.default_rng(2)
    rows["comment"] = (
        generate_sentences(rng, 5500, ENGLISH, 8)
        + generate_sentences(rng, 500, SPANISH, 30)
        + [""] * 250
        + generate_sentences(rng, 250, ENGLISH, 8)
    )
    rows["item_vector"] = [
        *generate_unit_vectors(rng, 5500),
        *generate_unit_vectors(rng, 500) * 3,
        *generate_unit_vectors(rng, 500, TOPICS[-1:]),
    ]
    write_source_file(tmp_path, "all", rows)
    monitor = create_test_monitor(spark, tmp_path, today=13, joint=True)
    monitor.run()
    alerts = read_store_table(tmp_path, "alerts")
    features_by_day = {day: set(alerts[alerts.window_start == get_day_start(day)].feature) for day in (10, 11, 12)}
    assert features_by_day[10] == set()
    assert features_by_day[11] - {None} == {"comment.length", "comment.unknown_words", "item_vector.norm"}
    assert {"comment.empty", "item_vector.cluster", "item_vector.distance"} <= features_by_day[12]
    output_text = dump_store_text(tmp_path) + extract_report_text(monitor.report())
    assert not [word for word in [*ENGLISH[:5], *SPANISH[:5]] if word in output_text]
