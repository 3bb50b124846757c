#!/usr/bin/env python3
"""Check flowtune on this machine's GPU against its CPU, and time it beside PyTorch. Run it inside the unpacked bundle.

It fails if a value disagrees or `rbc` misses its bars. Speed is reported, not judged.
"""

import argparse
import csv
import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKLOADS = ["fno", "unet", "vit", "egnn"]
# The most that one model's figure may be, as a share of another's.
BARS = {
    ("base", "persistence", "mse"): 0.2,
    ("tuned", "control", "spectrum_mape"): 0.70,
    ("tuned", "control", "mse"): 1.08,
}
TOLERANCE = 1e-2


class Failure(Exception):
    pass


class Check:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.device, self.steps, self.folder = args.device, args.steps, folder
        self.deadline = time.monotonic() + args.seconds
        # The CPU's stand-in for a GPU, which draws the same batches.
        self.checked = "cpu-plain" if self.device == "cpu" else self.device
        # Where no toolkit is installed, PyTorch's wheels have CUDA's libraries.
        wheels = importlib.util.find_spec("nvidia")
        roots = wheels.submodule_search_locations or [] if wheels else []
        paths = [os.environ.get("LD_LIBRARY_PATH"), *(str(lib) for root in roots for lib in Path(root).glob("*/lib"))]
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": ":".join(filter(None, paths)),
            "FLOWTUNE_DATA": str(folder / "data"),
            "FLOWTUNE_CACHE": str(folder / "data/cache"),
        }

    def call(self, *command: str | Path) -> list[str]:
        left = max(self.deadline - time.monotonic(), 0)
        done = subprocess.run(command, check=False, env=self.environment, capture_output=True, text=True, timeout=left)
        if done.returncode != 0:
            said = [line for line in (done.stdout + done.stderr).splitlines() if '"passed":true' not in line]
            raise Failure("\n".join(said[-40:]))
        return done.stdout.splitlines()

    def flowtune(self, *arguments: str | Path) -> list[str]:
        return self.call(HERE / "flowtune", *arguments)

    def query(self, pipeline: Path, sql: str) -> list[list[str]]:
        return list(csv.reader(self.flowtune("query", pipeline, sql, "--format=csv")))[1:]

    def ops(self) -> str:
        cases = [json.loads(line) for line in self.flowtune("check-device", self.checked)]
        worst = max(cases, key=lambda case: case["error"])
        return f"{len(cases)} agree; the largest error is {worst['error']:.1e}, in {worst['name']}"

    def stages(self) -> str:
        pipeline, results = HERE / "stages.toml", self.folder / "data/runs/stages"

        def figures(device: str) -> dict[str, list[float]]:
            self.flowtune("run", pipeline, "--device", device)
            tables = {"history": "loss, gradient_norm", "metrics": "COALESCE(value, 0)"}
            queries = {
                f"{file.parent.name}_{table}": f"SELECT {columns} FROM {file.parent.name}_{table}"
                for table, columns in tables.items()
                for file in results.glob(f"*/{table}.parquet")
            }
            return {name: [float(x) for row in self.query(pipeline, sql) for x in row] for name, sql in queries.items()}

        def forecast_on(device: str) -> None:
            output = f"--output={self.folder}/forecast.h5"
            self.flowtune("predict", results / "dpo_scorer", results / "flow", output, "--device", device)

        expected = figures("cpu-plain")
        forecast_on(self.checked)
        found = figures(self.checked)
        forecast_on("cpu")
        for name, values in expected.items():
            pairs = zip(values, found[name], strict=True)
            if not all(math.isclose(*pair, rel_tol=TOLERANCE, abs_tol=1e-6) for pair in pairs):
                raise Failure(f"{name} differs:\nCPU    {values}\ndevice {found[name]}")
        if not expected:
            raise Failure("no stage left a table")
        return f"{len(expected)} tables agree within {TOLERANCE:.0%}, and a model from each device loads on the other"

    def rbc(self) -> str:
        pipeline = HERE / "rbc.toml"
        self.flowtune("run", pipeline, "--device", self.device)
        sql = "SELECT model, metric, value FROM evaluate_metrics WHERE split = 'test' AND lead IS NULL AND channel IS NULL"
        values = {(model, metric): value for model, metric, value in self.query(pipeline, sql)}
        ratios = {(one, other, by): float(values[one, by]) / float(values[other, by]) for one, other, by in BARS}
        said = ", ".join("{}/{} in {}".format(*key) + f" {ratios[key]:.3f} (bar {BARS[key]:.2f})" for key in BARS)
        if not all(ratios[key] <= bar for key, bar in BARS.items()):
            raise Failure(said)
        return said

    def speed(self) -> str:
        def step_ms(lines: list[str]) -> dict[str, float]:
            return {line["workload"]: line["step_ms"] for line in map(json.loads, lines)}

        steps = f"--steps={self.steps}"
        peer: list[str | Path] = [sys.executable, HERE / "train_step.py", steps, "--device", self.device]
        ours, eager = step_ms(self.flowtune("bench", steps, "--device", self.device)), step_ms(self.call(*peer))
        rows = ["f32, in ms", "| workload | flowtune | PyTorch | compiled | speed-up on its best |", "|---" * 5 + "|"]
        for name in WORKLOADS:
            # Compiling can take minutes, so it gets whatever time is left.
            try:
                compiled = step_ms(self.call(*peer, "--compile", name))[name]
                best, shown = min(compiled, eager[name]), f"{compiled:.2f}"
            except (Failure, subprocess.TimeoutExpired) as error:
                best, shown = eager[name], "failed" if isinstance(error, Failure) else "out of time"
            rows.append(f"| {name} | {ours[name]:.2f} | {eager[name]:.2f} | {shown} | {best / ours[name]:.2f}x |")
        return "\n".join(rows)


def passes(part: Callable[[], str]) -> bool:
    start = time.monotonic()
    try:
        passed, said = True, part()
    except (Failure, subprocess.TimeoutExpired) as error:
        passed, said = False, str(error)
    print(f"{'ok' if passed else 'FAILED'} {part.__name__} ({time.monotonic() - start:.0f} s): {said}", flush=True)
    return passed


def main() -> None:
    parts = ["ops", "stages", "rbc", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try the script itself")
    parser.add_argument("--steps", type=int, default=30, help="timed steps")
    parser.add_argument("--seconds", type=float, default=460, help="the limit for everything")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check = Check(args, Path(folder))
        if args.device != "cpu":
            print(*check.call("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"), sep="\n")
        results = [passes(getattr(check, part)) for part in args.only]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
