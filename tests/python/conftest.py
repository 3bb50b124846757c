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
    events = ", ".join(f'{{ name = "{name}", thresholds = [0.05, 0.1] }}' for name in ["csi", "pod", "fss"])
    others = '"mse", "nrmse_std", "tke", "divergence", { name = "psnr", over = "all" }'
    metrics = f"evaluate.metrics=[{others}, {events}]"
    flowtune("run", Path(__file__).parents[1] / "chain.toml", "--set", metrics)
    return folder / "data/runs/chain"
