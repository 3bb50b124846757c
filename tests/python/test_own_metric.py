"""The example of a metric in Python, on the tiny chain."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import duckdb
import pytest

ROOT = Path(__file__).parents[2]


def test_the_example_ranks_by_roughness_and_gets_a_verdict(
    run: Path, folder: Path, flowtune: Callable[..., None], monkeypatch: pytest.MonkeyPatch
) -> None:
    example = shutil.copytree(ROOT / "examples", folder / "examples") / "metric/roughness.toml"
    example.write_text(example.read_text().replace("../../pipelines/rbc.toml", str(ROOT / "tests/chain.toml")))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    flowtune("run", example)

    results = run.parent / "roughness"
    score = dict(duckdb.read_parquet(f"{results}/roughness/scores.parquet").fetchall())
    preferred = duckdb.execute(f"SELECT winner, loser FROM '{results}/by_roughness/preferences.parquet'").fetchall()
    assert preferred == [tuple(sorted([one, one + 1], key=score.__getitem__)) for one in range(0, len(score), 2)]
    verdicts = duckdb.execute(f"SELECT metric, control, ratio < 1 FROM '{results}/evaluate/verdicts.parquet'")
    assert verdicts.fetchall() == [("scorer_distance", "control", True)]
