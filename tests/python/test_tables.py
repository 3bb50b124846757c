"""Other tools open flowtune's results with no help, and get its figures from them."""

import json
from pathlib import Path

import duckdb
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

WHOLE = "split = 'test' AND lead IS NULL AND channel IS NULL"


def reported(run: Path, metric: str) -> dict[str, float]:
    query = f"SELECT model, value FROM '{run}/evaluate/metrics.parquet' WHERE metric = '{metric}' AND {WHOLE}"
    return dict(duckdb.execute(query).fetchall())


def test_every_table_opens_and_has_the_columns_of_its_schema(run: Path) -> None:
    schemas = json.loads((Path(__file__).parents[2] / "schemas/tables.json").read_text())["$defs"]
    paths = [path for stage in run.iterdir() if stage.is_dir() for path in stage.glob("*.parquet")]
    assert {"stats", "frames", "windows", "candidates", "scores", "preferences", "metrics", "comparisons"} <= {
        path.stem for path in paths
    }
    for path in paths:
        table = pq.read_table(path)
        assert set(table.column_names) == set(schemas[path.stem]["properties"])
        assert len(duckdb.read_parquet(str(path)).fetchall()) == table.num_rows > 0


@pytest.mark.parametrize(
    ("metric", "rows", "formula"),
    [
        ("mse", "mse", "sum(sum) / sum(count)"),
        ("spectrum_mape", "spectrum_mape", "avg(value)"),
        ("nrmse_std", "nrmse_std", "sqrt(sum(sum) / (sum(truth_squares) - sum(truth_sum) ^ 2 / sum(count)))"),
        ("csi", "csi@%", "sum(hits) / sum(hits + misses + false_alarms)"),
        ("pod", "pod@%", "sum(hits) / sum(hits + misses)"),
        ("fss", "fss@%", "1 - sum(squared_error) / sum(sum)"),
        ("psnr", "psnr", "-10 * log10(sum(sum) / sum(count))"),
        ("tke", "tke", "sqrt(sum(sum) / sum(count))"),
        ("divergence", "divergence", "sum(sum) / sum(count)"),
        ("bias", "csi@%", "sum(hits + false_alarms) / sum(hits + misses)"),
    ],
)
def test_sql_over_scores_gives_the_reported_figure(run: Path, metric: str, rows: str, formula: str) -> None:
    query = f"""
        SELECT model, avg(figure) FROM (
            SELECT model, {formula} AS figure FROM '{run}/evaluate/scores.parquet'
            WHERE metric LIKE '{rows}' AND {WHOLE} GROUP BY model, metric
        ) GROUP BY model"""
    rebuilt = dict(duckdb.execute(query).fetchall())
    assert len(rebuilt) == 5
    assert rebuilt == pytest.approx(reported(run, metric), rel=1e-12)


def test_frames_and_windows_give_the_error_of_persistence(run: Path) -> None:
    with pa.memory_map(str(run / "data/frames/000000.arrow")) as source:
        column = pa.ipc.open_file(source).read_all()["velocity"].combine_chunks()
        frames = column.flatten().to_numpy().reshape(20, 14, 16, 32, 2).astype(np.float64)
    with h5py.File(run / "simulation/rayleigh_benard.hdf5") as file:
        assert np.array_equal(frames, file["t1_fields/velocity"][:].swapaxes(2, 3))
    windows = pq.read_table(run / "windows/windows.parquet", filters=[("split", "=", "test")]).to_pylist()
    spans = np.stack([frames[window["trajectory"], window["start"] :][:5] for window in windows])
    assert np.mean((spans[:, 2:] - spans[:, 1:2]) ** 2) == pytest.approx(reported(run, "mse")["persistence"], rel=1e-12)
