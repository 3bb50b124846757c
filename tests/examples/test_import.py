"""The examples of `import`, shortened. `python` must have PyTorch and pysteps: `make test-examples` sees to that."""

import os
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/import"


def run(name: str, folder: Path, settings: list[str]) -> dict[tuple[str, str], float]:
    """The test figures, by model and metric."""
    arguments = [part for setting in settings for part in ("--set", setting)]
    command = [os.environ["FLOWTUNE"], "run", str(EXAMPLES / f"{name}.toml"), *arguments]
    subprocess.run(command, env=os.environ | {"FLOWTUNE_DATA": str(folder)}, check=True)
    rows = pq.read_table(folder / f"runs/{name}/evaluate/metrics.parquet").to_pylist()
    whole = (row for row in rows if row["split"] == "test" and row["lead"] is None and row["channel"] is None)
    return {(row["model"], row["metric"]): row["value"] for row in whole}


def test_a_pytorch_model_gains_from_a_head(tmp_path: Path) -> None:
    small = ["runs=8", "frames=30", "spin_up=15", "rayleigh=1e6", "grid=[32, 64]", "shape=[16, 32]"]
    settings = [f"simulation.{one}" for one in small] + ["pytorch.run=python -B train.py 100", "tuned.steps=100"]
    figures = run("pytorch", tmp_path, settings)
    assert figures["base", "mse"] < figures["persistence", "mse"]
    assert figures["tuned", "spectrum_mape"] < figures["base", "spectrum_mape"]


@pytest.mark.skipif("FLOWTUNE_REFERENCE" not in os.environ, reason="needs FLOWTUNE_REFERENCE")
def test_pysteps_beats_persistence_on_real_rain_and_is_in_the_report(tmp_path: Path) -> None:
    data = [f"data.path={os.environ['FLOWTUNE_REFERENCE']}/data/radar_knmi", "data.crop={y=[300, 428], x=[240, 368]}"]
    short = ["base.steps=20", "candidates.pairs=20", "tuned.steps=5", "control.steps=5", "windows.stride=4"]
    figures = run("pysteps", tmp_path, data + short)
    assert figures["pysteps", "mse"] < 0.7 * figures["persistence", "mse"]
    report = (tmp_path / "runs/pysteps/report/report.html").read_text()
    assert all(model in report for model in ("pysteps", "control", "tuned"))
