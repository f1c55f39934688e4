"""Compare drift-spark with DriftLens and Evidently's classifier, on drift in real sentence embeddings.

Each step writes its output to DIRECTORY. `embed` and `peers` run in their own environments.
docs/benchmarks/embeddings.md has the commands and the method.
"""

import argparse
import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SWAPPED_MODEL = "sentence-transformers/all-MiniLM-L12-v2"
TOPICS = ["CHRISTMAS", "BAG", "CANDLE", "MUG", "CAKE", "SIGN", "CLOCK", "NECKLACE", "CARD", "BOTTLE", "DOORMAT", "BOWL"]
WINDOW_ROWS = 2000
TOPIC_ROWS = 100
REFERENCE_WINDOWS = 28
FAULTS = [*TOPICS, "swapped", "unnormalised"] * 4
NOISE_BY_COLUMN = {"as_they_are": 0.0, "never_repeating": 0.3}
"""For each embedding column, the length of the random vector that is added to each row's unit vector."""
FIRST_DAY = datetime(2024, 1, 1, tzinfo=UTC)
SECONDS_PER_DAY = 86400


def build_fault_schedule() -> list[str | None]:
    """Return each window's fault, or None. After the reference, every fourth window has a fault."""
    schedule: list[str | None] = [None] * REFERENCE_WINDOWS
    for fault in FAULTS:
        schedule += [None, None, None, fault]
    return schedule


FAULT_BY_WINDOW = build_fault_schedule()
SCORED_WINDOWS = range(REFERENCE_WINDOWS, len(FAULT_BY_WINDOW))


def embed_descriptions(directory: Path, retail_path: Path) -> None:
    """Write vectors.npz, with each distinct description, its number of sales and its vector from both models."""
    from sentence_transformers import SentenceTransformer

    descriptions = pq.read_table(retail_path, columns=["Description"]).to_pandas().Description.dropna().str.strip()
    sales = descriptions[descriptions != ""].value_counts().sort_index()
    texts = list(sales.index)

    def encode_texts(model: str) -> np.ndarray:
        encoder = SentenceTransformer(model, device="cpu")
        del encoder[-1]  # The last module normalises, and the "unnormalised" fault needs the mean-pooled vectors.
        return encoder.encode(texts)

    vectors = encode_texts(MODEL)
    swapped_vectors = encode_texts(SWAPPED_MODEL)
    np.savez(directory / "vectors", texts=np.array(texts), sales=sales, own=vectors, other=swapped_vectors)


def write_log(directory: Path) -> None:
    """Write one Parquet file per window, drawing descriptions in proportion to their sales.

    A description that contains a topic's word appears only in the windows with that topic's fault.
    """
    embeddings = dict(np.load(directory / "vectors.npz"))
    rng = np.random.default_rng(0)
    topic_masks = {topic: np.char.find(embeddings["texts"], topic) >= 0 for topic in TOPICS}
    has_no_topic = ~np.any(list(topic_masks.values()), axis=0)

    def draw_text_indices(is_eligible: np.ndarray, row_count: int) -> np.ndarray:
        probabilities = embeddings["sales"] * is_eligible / (embeddings["sales"] @ is_eligible)
        return rng.choice(len(is_eligible), row_count, p=probabilities)

    (directory / "log").mkdir(exist_ok=True)
    for window_index, fault in enumerate(FAULT_BY_WINDOW):
        text_indices = draw_text_indices(has_no_topic, WINDOW_ROWS)
        if fault in topic_masks:
            text_indices[:TOPIC_ROWS] = draw_text_indices(topic_masks[fault], TOPIC_ROWS)
        model_key = "other" if fault == "swapped" else "own"
        raw_vectors = embeddings[model_key][text_indices]
        dimension = raw_vectors.shape[1]
        raw_norms = np.linalg.norm(raw_vectors, axis=1, keepdims=True)
        target_norms = raw_norms if fault == "unnormalised" else 1
        columns = {"ts": pa.array([FIRST_DAY + timedelta(days=window_index)] * WINDOW_ROWS)}
        for column, noise_length in NOISE_BY_COLUMN.items():
            noise = noise_length * rng.normal(size=raw_vectors.shape) / np.sqrt(dimension)
            vectors = raw_vectors / raw_norms + noise
            vectors *= target_norms / np.linalg.norm(vectors, axis=1, keepdims=True)
            columns[column] = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float32).ravel(), dimension)
        pq.write_table(pa.table(columns), _get_window_path(directory, window_index), use_dictionary=False)


def run_drift_spark(directory: Path, column: str) -> None:
    """Run one monitor with default settings. A window is flagged if it has an alert on `column`."""
    from drift_spark import Monitor, start_session

    config = {
        "name": column,
        "source": {"path": str(directory / "log")},
        "timestamp": "ts",
        "reference": {"start": FIRST_DAY, "end": FIRST_DAY + timedelta(days=REFERENCE_WINDOWS)},
        "features": [column],
        "embeddings": [column],
        "store": {"path": str(directory / f"store-{column}")},
    }
    with start_session() as spark:
        monitor = Monitor(spark, config)
        start_time = time.time()
        monitor.run()
        print(f"{len(FAULT_BY_WINDOW) * WINDOW_ROWS:,} rows in {time.time() - start_time:.0f} s")
        alerts = monitor.table("alerts").where("feature IS NOT NULL").selectExpr("unix_seconds(window_start)").collect()
    flagged_windows = {int(window_start - FIRST_DAY.timestamp()) // SECONDS_PER_DAY for (window_start,) in alerts}
    _save_results(directory, column, "drift-spark", [index in flagged_windows for index in SCORED_WINDOWS])


def run_peers(directory: Path, column: str) -> None:
    """Save DriftLens's Fréchet distance and the AUC of Evidently's classifier, for each scored window."""
    import pandas as pd
    from driftlens.driftlens import DriftLens
    from evidently.legacy.metrics.data_drift.embedding_drift_methods import model

    def read_vectors(window_index: int) -> np.ndarray:
        vectors = pq.read_table(_get_window_path(directory, window_index), columns=[column])[column]
        return vectors.combine_chunks().flatten().to_numpy().reshape(WINDOW_ROWS, -1)

    def to_frame(vectors: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(vectors).add_prefix("v")

    reference = np.vstack([read_vectors(window_index) for window_index in range(REFERENCE_WINDOWS)])
    drift_lens = DriftLens([0])
    classifier = model(bootstrap=False)
    drift_lens.estimate_baseline(reference, np.zeros(len(reference)), [0], batch_n_pc=150, per_label_n_pc=2)
    frechet_distances = []
    aucs = []
    for window_index in SCORED_WINDOWS:
        vectors = read_vectors(window_index)
        distances = drift_lens.compute_window_distribution_distances(vectors, np.zeros(WINDOW_ROWS))
        frechet_distances.append(float(np.real(distances["per-batch"])))
        classifier_result = classifier(to_frame(vectors), to_frame(reference[: 5 * WINDOW_ROWS]))
        aucs.append(float(classifier_result[0]))
    _save_results(directory, column, "DriftLens", frechet_distances)
    _save_results(directory, column, "Evidently", aucs)


def print_table(directory: Path, columns: list[str]) -> None:
    """Print each tool's flagged windows by fault.

    A peer's threshold is chosen after the fact, as the lowest that gives no more false positives than drift-spark.
    """
    faults = np.array([str(fault) for fault in FAULT_BY_WINDOW[REFERENCE_WINDOWS:]])
    has_no_fault = faults == "None"
    group_masks = [np.isin(faults, TOPICS), faults == "swapped", faults == "unnormalised", has_no_fault]
    print("| Vectors | Tool | New topic | Swapped model | Unnormalised | False windows |\n|---|---|--:|--:|--:|--:|")
    for column in columns:
        flags_by_tool = {"drift-spark": _load_results(directory, column, "drift-spark")}
        false_positive_count = flags_by_tool["drift-spark"][has_no_fault].sum()
        for peer in ("DriftLens", "Evidently"):
            scores = _load_results(directory, column, peer)
            threshold = np.sort(scores[has_no_fault])[-1 - false_positive_count]
            flags_by_tool[peer] = scores > threshold
        for tool, is_flagged in flags_by_tool.items():
            cells = " | ".join(f"{is_flagged[mask].sum()} of {mask.sum()}" for mask in group_masks)
            print(f"| {column.replace('_', ' ').capitalize()} | {tool} | {cells} |")


def _get_window_path(directory: Path, window_index: int) -> Path:
    return directory / "log" / f"{window_index:03}.parquet"


def _save_results(directory: Path, column: str, tool: str, window_results: list[float] | list[bool]) -> None:
    (directory / f"{column}-{tool}.json").write_text(json.dumps(window_results))


def _load_results(directory: Path, column: str, tool: str) -> np.ndarray:
    return np.array(json.loads((directory / f"{column}-{tool}.json").read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["embed", "drift-spark", "peers", "table"])
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--retail", type=Path, help="Online Retail (UCI 352) as Parquet, for `embed`")
    parser.add_argument("--column", choices=list(NOISE_BY_COLUMN), help="Default: both")
    arguments = parser.parse_args()
    columns = [arguments.column] if arguments.column else list(NOISE_BY_COLUMN)
    directory = arguments.output_directory
    directory.mkdir(parents=True, exist_ok=True)
    if arguments.step == "embed":
        embed_descriptions(directory, arguments.retail)
        write_log(directory)
    elif arguments.step == "drift-spark":
        for column in columns:
            run_drift_spark(directory, column)
    elif arguments.step == "peers":
        for column in columns:
            run_peers(directory, column)
    else:
        print_table(directory, columns)


if __name__ == "__main__":
    main()
