#!/usr/bin/env python3
"""Run the CUDA build against dry_driver.c, with no GPU. Nothing is computed, so this checks no value and no speed.

It finds what Candle's host code or a driver would refuse, and counts a training step's launches, transfers and memory.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKLOADS = ["fno", "unet", "vit", "egnn"]


class Dry:
    def __init__(self, flowtune: Path, stubs: Path, folder: Path) -> None:
        self.flowtune, self.folder = flowtune.resolve(), folder
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", folder / "dry.so", HERE / "dry_driver.c"], check=True)
        # The toolkit's stub has the driver's other functions, each of which fails.
        (folder / "libcuda.so.1").symlink_to(stubs.resolve() / "libcuda.so")
        paths = {"LD_PRELOAD": folder / "dry.so", "LD_LIBRARY_PATH": folder, "FLOWTUNE_DATA": folder / "data"}
        self.environment = os.environ | {name: str(path) for name, path in paths.items()}
        self.environment.pop("FLOWTUNE_CACHE", None)

    def run(self, *arguments: str | Path, status: int = 0, **driver: int) -> tuple[str, dict[str, int]]:
        """All that the command prints, and the driver's counts."""
        environment = self.environment | {name: str(value) for name, value in driver.items()}
        done = subprocess.run(
            [self.flowtune, *arguments], check=False, env=environment, cwd=self.folder, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr, json.loads(done.stderr.splitlines()[-1])

    def step(self, *arguments: str | Path) -> dict[str, int]:
        """One step's counts, from two runs of a command that ends in its number of steps."""
        *command, option = arguments
        fewer, more = (self.run(*command, f"{option}={steps}", "--device=cuda")[1] for steps in (2, 3))
        return {name: more[name] - fewer[name] for name in more} | {"peak": more["peak"]}


def check(dry: Dry) -> None:
    # The values are arbitrary, so every comparison fails, but no case may fail to run.
    said, _ = dry.run("check-device", "cuda", status=1)
    assert '"error"' in said and '"failure"' not in said, said

    run: list[str | Path] = ["run", HERE / "stages.toml", "--threads=4"]
    assert "is absent" in dry.run(*run, "--device=cuda:1", status=2)[0]
    assert "is absent" in dry.run(*run, "--device=cuda", status=2, DRY_GPUS=0)[0]
    said, _ = dry.run(*run, "--device=cuda", "--until=base", status=1, DRY_BYTES=300_000)
    assert "`cuda:0` is out of memory: lower `batch`" in said, said
    assert dry.run(*run, "--device=cuda", DRY_GPUS=2)[1]["cards"] == 2
    # The loss, the error and the gradient's norm.
    step = dry.step(*run, "--until=base", "--set=base.steps")
    assert step["downloads"] == 3, step

    dry.run(*run, "--device=cpu", "--until=base")
    inputs = next((dry.folder / "data/runs/stages/flow").glob("*.hdf5"))
    dry.run("predict", "data/runs/stages/base", inputs, "--output=forecast.h5", "--device=cuda")
    print("Every op, backbone and stage reached its end.\n")


def count(dry: Dry) -> None:
    print("| workload | launches | kB uploaded | downloads | peak GB |\n|---|---|---|---|---|")
    for name in WORKLOADS:
        step = dry.step("bench", name, "--steps")
        row = f"{step['launches']:,} | {step['uploaded'] / 1e3:.0f} | {step['downloads']} | {step['peak'] / 1e9:.2f}"
        print(f"| `{name}` | {row} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowtune", type=Path, help="the CUDA build")
    parser.add_argument("stubs", type=Path, help="the toolkit's folder of stub libraries")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        dry = Dry(args.flowtune, args.stubs, Path(folder))
        check(dry)
        count(dry)


if __name__ == "__main__":
    main()
