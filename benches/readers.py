"""Times `ingest` of each format other than HDF5, and its own library reading the array and writing it out again.

Usage: python benches/readers.py FLOWTUNE
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import io

from data import RUNS, best, run_stage
from stages import best as timed

Array = NDArray[Any]


def save_netcdf(path: Path, values: Array) -> None:
    with io.netcdf_file(path, "w") as file:
        for name, size in zip(RUNS, values.shape, strict=True):
            file.createDimension(name, size)
        file.createVariable("u", "f4", RUNS)[:] = values


FORMATS: dict[str, tuple[str, Callable[[Path, Array], object], Callable[[Path], Array]]] = {
    "u.npy": ("NumPy", np.save, np.load),
    "deflated.npz": ("NumPy", lambda path, u: np.savez_compressed(path, u=u), lambda path: np.load(path)["u"]),
    "netcdf3.nc": ("SciPy", save_netcdf, lambda path: io.netcdf_file(path, mmap=False).variables["u"][:]),
    "v5.mat": ("SciPy", lambda path, u: io.savemat(path, {"u": u}), lambda path: io.loadmat(path)["u"]),
    "u.pt": (
        "PyTorch",
        lambda path, u: torch.save({"u": torch.from_numpy(u)}, path),
        lambda path: torch.load(path)["u"].numpy(),
    ),
}


def seconds(flowtune: str, name: str, runs: int) -> tuple[float, float]:
    _, save, load = FORMATS[name]
    values = np.random.default_rng(0).standard_normal((runs, 50, 131, 127), dtype="f4").round(1)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        save(folder / name, values)
        stage: dict[str, object] = {"kind": "ingest", "path": name, "variables": ["u"], "axes": RUNS}
        ours = best(lambda: run_stage(flowtune, folder, stage))[0]
        return ours, timed(lambda: np.ascontiguousarray(load(folder / name), "<f4").tofile(folder / "out"))


def main() -> None:
    flowtune = str(Path(sys.argv[1]).resolve())
    print("| file | 27 MB, ms | 266 MB, ms | peer | 27 MB, ms | 266 MB, ms |\n|---|--:|--:|---|--:|--:|")
    for name, (peer, _, _) in FORMATS.items():
        (usual, usual_peer), (large, large_peer) = ([1e3 * one for one in seconds(flowtune, name, n)] for n in (8, 80))
        print(f"| `{name}` | {usual:.0f} | {large:.0f} | {peer} | {usual_peer:.0f} | {large_peer:.0f} |", flush=True)


if __name__ == "__main__":
    main()
