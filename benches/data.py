"""Times `simulate` and `ingest` through the binary, and h5py and `cp` on the same files.

Usage: python benches/data.py FLOWTUNE [CASE]...

Needs numpy, h5py and GNU time. The files are generated, and read from the page cache. Each ingest is the best of three.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import h5py
import numpy as np

T = TypeVar("T", float, tuple[float, float])


class Case(NamedTuple):
    """Files that each hold `runs` copies of one random array."""

    axes: list[str]
    shape: tuple[int, ...]
    dtype: str
    runs: int = 0
    files: int = 1
    chunks: tuple[int, ...] | None = None


RUNS = ["trajectory", "time", "y", "x"]
FILES = {
    "plain": Case(RUNS, (50, 256, 256), "f4", runs=8),
    "plain-10x": Case(RUNS, (50, 256, 256), "f4", runs=80),
    "deflate": Case(RUNS, (50, 256, 256), "f4", runs=20, chunks=(1, 1, 256, 256)),
    "time-fastest": Case(["trajectory", "y", "x", "time"], (384, 384, 49), "u1", runs=40),
    "sample-fastest": Case(["time", "y", "x", "trajectory"], (20, 64, 64, 1600), "f4"),
    "radar-like": Case(["y", "x"], (765, 700), "u2", files=92, chunks=(765, 700)),
    "radar-like-10x": Case(["y", "x"], (765, 700), "u2", files=920, chunks=(765, 700)),
}
SIMULATIONS: dict[str, dict[str, int]] = {
    "simulate": {},
    "simulate-short": {"runs": 2},
    "simulate-long": {"runs": 2, "frames": 2000},
}


def generate(folder: Path, case: Case) -> None:
    walk = np.abs(np.random.default_rng(0).standard_normal(case.shape).cumsum(axis=-1))
    values = walk.round(2).astype(case.dtype)
    shape = (case.runs, *case.shape) if case.runs else case.shape
    with h5py.File(folder / "0.h5", "w") as file:
        compression = "gzip" if case.chunks else None
        array = file.create_dataset("u", shape, case.dtype, chunks=case.chunks, compression=compression)
        for run in range(case.runs) or [...]:
            array[run] = values
    for number in range(1, case.files):
        shutil.copyfile(folder / "0.h5", folder / f"{number}.h5")


def run_stage(flowtune: str, folder: Path, stage: dict[str, object]) -> tuple[float, float]:
    """Seconds for the whole command, from an empty cache, and its peak memory in MB."""
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in stage.items())
    (folder / "p.toml").write_text(f"[stages.data]\n{lines}")
    with tempfile.TemporaryDirectory(dir=folder) as data:
        # GNU time, since a child of this process would start with its peak.
        command = ["/usr/bin/time", "-f", "%M", flowtune, "run", "p.toml", "--json"]
        start = time.perf_counter()
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"FLOWTUNE_DATA": data}, capture_output=True, check=True
        )
        return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1000


def run_h5py(folder: Path, case: Case, write: bool) -> float:
    """Reads every value and, if `write`, stores it in frame order, with no statistics or digests."""
    axes = case.axes[1:] if case.runs else case.axes
    order = [axes.index(axis) for axis in RUNS if axis in axes]
    with tempfile.TemporaryFile(dir=folder) as out:
        start = time.perf_counter()
        for path in folder.glob("*.h5"):
            with h5py.File(path) as file:
                array = file["u"]
                for run in range(case.runs) or [...]:
                    values = array[run]
                    if write:
                        out.write(np.ascontiguousarray(values.transpose(order)).data)
        return time.perf_counter() - start


def run_cp(folder: Path, flush: bool) -> float:
    """Copies the files and, if `flush`, waits for the disk as `ingest` does."""
    with tempfile.TemporaryDirectory(dir=folder) as copies:
        start = time.perf_counter()
        subprocess.run(["cp", "--reflink=never", *folder.glob("*.h5"), copies], check=True)
        if flush:
            subprocess.run(["sync", "--data", *Path(copies).iterdir()], check=True)
        return time.perf_counter() - start


def best(measure: Callable[[], T]) -> T:
    return min(measure() for _ in range(3))


def report(flowtune: str, name: str, folder: Path) -> str:
    if name in SIMULATIONS:
        seconds, peak = run_stage(flowtune, folder, {"kind": "simulate", "equation": "rbc", **SIMULATIONS[name]})
        return f"{seconds:.1f} s, {peak:.0f} MB"
    case = FILES[name]
    generate(folder, case)
    os.sync()
    stage: dict[str, object] = {"kind": "ingest", "path": "*.h5", "variables": ["u"], "axes": case.axes}
    seconds, peak = best(lambda: run_stage(flowtune, folder, stage))
    read, both = best(lambda: run_h5py(folder, case, False)), best(lambda: run_h5py(folder, case, True))
    copied, flushed = best(lambda: run_cp(folder, False)), best(lambda: run_cp(folder, True))
    others = f"h5py reads in {read:.2f} s, and writes in {both:.2f} s; cp {copied:.2f} s, and sync {flushed:.2f} s"
    return f"{seconds:.2f} s, {peak:.0f} MB; {others}"


def main() -> None:
    flowtune = str(Path(sys.argv[1]).resolve())
    for name in sys.argv[2:] or [*FILES, *SIMULATIONS]:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {report(flowtune, name, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
