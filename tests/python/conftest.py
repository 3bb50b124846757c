"""Runs the tiny chain once, with the binary that the variable FLOWTUNE names."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("work")


@pytest.fixture(scope="session")
def flowtune(folder: Path) -> Callable[..., None]:
    def call(*arguments: str | Path) -> None:
        environment = os.environ | {"FLOWTUNE_DATA": str(folder / "data")}
        subprocess.run([os.environ["FLOWTUNE"], *arguments], cwd=folder, env=environment, check=True)

    return call


@pytest.fixture(scope="session")
def run(flowtune: Callable[..., None], folder: Path) -> Path:
    metrics = 'evaluate.metrics=["mse", "nrmse_std", { name = "csi", thresholds = [0.05, 0.1] }]'
    flowtune("run", Path(__file__).parents[1] / "chain.toml", "--set", metrics)
    return folder / "data/runs/chain"
