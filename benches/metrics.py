"""Times every metric through `evaluate`, and the same figure in NumPy, SciPy, scikit-image or timm. One thread each.

Usage: python benches/metrics.py FLOWTUNE [METRIC]...

A metric's time is what further copies of it add to the processor time of a whole run. So it includes the metric's rows,
intervals and tables, and leaves out reading and forecasting. A peer gets the frames in memory, and gives one number.
"""

import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import timm
import torch
from numpy.typing import NDArray
from scipy import fft, ndimage, special
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

Array = NDArray[Any]
LEADS, MEMBERS = 10, 8
# `evaluate` scores its model and persistence.
FORECASTS = 2
# The second has ten times the cells, and sides that are prime.
SHAPES = [(128, 128), (331, 499)]
# Of the nearest square grid with ten times the cells, for the metric that needs one.
ODD_SQUARE = (409, 409)
# A run has as many copies of a metric as would take the peer this long.
PEER_SECONDS = 0.5
MOST_COPIES = 200
PLANE = (-2, -1)
SEVIR_LIKE = [-1.0, -0.5, 0.0, 0.5, 1.0, 1.5]


def mean(values: Array, axis: tuple[int, ...] | None = None) -> Any:
    return values.mean(axis, dtype=np.float64)


def table(p: Array, y: Array, threshold: float = 0.5) -> tuple[int, int, int]:
    forecast, seen = p >= threshold, y >= threshold
    return int(np.count_nonzero(forecast & seen)), int(np.count_nonzero(forecast)), int(np.count_nonzero(seen))


def pooled(values: Array, size: int = 4) -> Any:
    rows, columns = (side // size for side in values.shape[-2:])
    blocks = values[..., : rows * size, : columns * size].reshape(-1, rows, size, columns * size).max(2)
    return functools.reduce(np.maximum, (blocks[..., offset::size] for offset in range(size)))


def fss(p: Array, y: Array) -> Any:
    p, y = (ndimage.uniform_filter((one >= 0.5).astype("f4"), 9, mode="constant", axes=PLANE) for one in (p, y))
    return 1 - mean((p - y) ** 2) / mean(p * p + y * y)


def ssim(p: Array, y: Array, **options: bool) -> Any:
    return [
        structural_similarity(*frames, data_range=8, channel_axis=0, **options) for frames in zip(p, y, strict=True)
    ]


@functools.cache
def shells(rows: int, columns: int) -> Array:
    waves = min(rows, columns) * np.hypot(fft.fftfreq(rows)[:, None], fft.rfftfreq(columns))
    return np.asarray(waves + 0.5, dtype=int).ravel()


def ratios(p: Array, y: Array) -> Any:
    """Of the energy in each shell. In f64, since in f32 the shells near the floor would hold rounding."""
    modes = (fft.rfft2(one.astype("f8")) for one in (p, y))
    powers = ((one.real**2 + one.imag**2).reshape(-1, one.shape[-2] * one.shape[-1]) for one in modes)
    forecast, truth = (np.bincount(shells(*p.shape[-2:]), one.sum(0)) for one in powers)
    return (forecast / truth)[1 : min(p.shape[-2:]) // 2 + 1]


def tke(velocity: Array) -> Any:
    return 0.5 * velocity.var(0, dtype=np.float64).sum(0)


def central(velocity: Array) -> Any:
    return np.gradient(velocity[:, 0], axis=-1, edge_order=2) + np.gradient(velocity[:, 1], axis=-2, edge_order=2)


def sobel(velocity: Array) -> Any:
    return (
        np.array([ndimage.sobel(u, 1, mode="nearest") + ndimage.sobel(v, 0, mode="nearest") for u, v in velocity]) / 8
    )


def spectral(velocity: Array) -> Any:
    def along(values: Array, axis: int) -> Any:
        factors = 2j * np.pi * fft.rfftfreq(values.shape[axis]).reshape(-1, *[1] * (-1 - axis))
        return fft.irfft(fft.rfft(values.astype("f8"), axis=axis) * factors, values.shape[axis], axis)

    return along(velocity[:, 0], -1) + along(velocity[:, 1], -2)


def divergence(scheme: Callable[[Array], Array]) -> Callable[[Array, Array], Any]:
    return lambda p, y: [(mean(np.abs(one)), mean(one * one)) for one in (scheme(p), scheme(y))]


def crps(members: Array, y: Array) -> Any:
    weights = (2 * np.arange(MEMBERS, dtype="f4") + 1 - MEMBERS) / (MEMBERS * (MEMBERS - 1))
    return mean(np.abs(members - y)) - mean(np.tensordot(weights, np.sort(members, 0), 1))


def ece(members: Array, y: Array) -> Any:
    levels, z = np.linspace(0, 1, 100), np.abs(members.mean(0) - y) / members.std(0, ddof=1)
    covered = np.searchsorted(np.sort(z.ravel()), special.ndtri(0.5 + levels / 2)) / z.size
    return np.abs(covered - levels).mean()


@functools.cache
def network() -> Any:
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()


def perceptual(p: Array, y: Array) -> Any:
    with torch.inference_mode():
        features = [network()(torch.from_numpy(one).flatten(0, 1)[:, None].expand(-1, 3, -1, -1)) for one in (p, y)]
        return 1 - torch.cosine_similarity(*features).mean()


class Case(NamedTuple):
    library: str
    peer: Callable[[Array, Array], Any]
    options: dict[str, object] | None = None


EVENT: dict[str, object] = {"thresholds": [0.5]}
ENSEMBLES = ["crps", "spread_skill", "regression_ece"]
CASES = {
    "mse": Case("NumPy", lambda p, y: mean((p - y) ** 2)),
    "rmse": Case("NumPy", lambda p, y: mean((p - y) ** 2) ** 0.5),
    "mae": Case("NumPy", lambda p, y: mean(np.abs(p - y))),
    "nrmse_std": Case("NumPy", lambda p, y: mean((p - y) ** 2) ** 0.5 / y.std(dtype=np.float64)),
    "rel_l2": Case("NumPy", lambda p, y: (mean((p - y) ** 2) / mean(y * y)) ** 0.5),
    "rmse_pdebench": Case("NumPy", lambda p, y: np.sqrt(mean((p - y) ** 2, PLANE)).mean()),
    "nrmse_pdebench": Case("NumPy", lambda p, y: np.sqrt(mean((p - y) ** 2, PLANE) / mean(y * y, PLANE)).mean()),
    "vrmse": Case("NumPy", lambda p, y: np.sqrt(mean((p - y) ** 2, PLANE) / (y.var(PLANE, ddof=1) + 1e-7)).mean()),
    "psnr": Case(
        "scikit-image", lambda p, y: [peak_signal_noise_ratio(y[t], p[t], data_range=8) for t in range(LEADS)]
    ),
    "ssim": Case("scikit-image", functools.partial(ssim, gaussian_weights=True, use_sample_covariance=False)),
    "ssim uniform": Case("scikit-image", ssim, {"window": "uniform", "size": 7, "sample_covariance": True}),
    "perceptual": Case("timm", perceptual),
    "csi": Case("NumPy", table, EVENT),
    "csi pooled": Case("NumPy", lambda p, y: table(pooled(p), pooled(y)), EVENT | {"max_pool": 4}),
    "csi_mean": Case("NumPy", lambda p, y: [table(p, y, one) for one in SEVIR_LIKE], {"thresholds": SEVIR_LIKE}),
    "pod": Case("NumPy", table, EVENT),
    "hss": Case("NumPy", table, EVENT),
    "contingency": Case("NumPy", table, EVENT),
    "fss": Case("SciPy", fss, EVENT),
    "spectrum_mape": Case("SciPy", lambda p, y: np.abs(ratios(p, y) - 1).mean()),
    "log_spectral_distance": Case("SciPy", lambda p, y: np.mean(np.log10(ratios(p, y)) ** 2) ** 0.5),
    "tke": Case("NumPy", lambda p, y: mean((tke(p) - tke(y)) ** 2) ** 0.5),
    "tke_spectrum_tfnet": Case("SciPy", lambda p, y: np.abs(ratios(tke(p), tke(y)) - 1).mean()),
    "divergence": Case("NumPy", divergence(central)),
    "divergence sobel": Case("SciPy", divergence(sobel), {"scheme": "sobel_replicate"}),
    "divergence spectral": Case("SciPy", divergence(spectral), {"scheme": "spectral"}),
    "kinetic_energy": Case("NumPy", lambda p, y: abs(mean(p * p) / mean(y * y) - 1)),
    "conservation": Case("NumPy", lambda p, y: np.abs(mean(p - y, PLANE)).mean()),
    "bounds": Case(
        "NumPy", lambda *both: [np.count_nonzero((one < 0) | (one > 1)) for one in both], {"min": 0, "max": 1}
    ),
    "crps": Case("NumPy", crps),
    "spread_skill": Case("NumPy", lambda p, y: (mean(p.var(0, ddof=1)) / mean((p.mean(0) - y) ** 2)) ** 0.5),
    "regression_ece": Case("NumPy", ece),
}


class Study:
    """Random velocities on one grid, and the cheapest model of them."""

    def __init__(self, flowtune: str, folder: Path, shape: tuple[int, int]) -> None:
        self.flowtune, self.folder, self.runs = flowtune, folder / f"{shape[0]}", 0
        self.frames = np.random.default_rng(0).standard_normal((MEMBERS + 1, LEADS + 1, 2, *shape), dtype="f4")
        self.folder.mkdir()
        with h5py.File(self.folder / "u.h5", "w") as file:
            file["u"] = self.frames
        self.bases: dict[bool, float] = {}
        self.evaluate("mse", 0)

    def seconds(self, case: str) -> tuple[float, float]:
        """Ours and the peer's, for one forecast."""
        ensemble, truth = case in ENSEMBLES, self.frames[0, 1:]
        forecast = np.ascontiguousarray(self.frames[1:, 1:] if ensemble else self.frames[1, 1:])
        peer = best(lambda: CASES[case].peer(forecast, truth))
        # Only a run that scores an ensemble makes one, so the base of those has one such metric.
        if ensemble not in self.bases:
            self.bases[ensemble] = min(self.evaluate(case, 0, ensemble) for _ in range(3))
        copies = 1 if case == "perceptual" else int(np.clip(PEER_SECONDS / (FORECASTS * peer), 2, MOST_COPIES))
        return (self.evaluate(case, copies, ensemble) - self.bases[ensemble]) / (copies * FORECASTS), peer

    def evaluate(self, case: str, copies: int, ensemble: bool = False) -> float:
        """Processor seconds for a run in which only `evaluate` is not cached, on one window."""
        self.runs += 1
        name = case.split()[0]
        metrics = [{"name": name, "label": f"m{copy}", **(CASES[case].options or {})} for copy in range(copies)]
        axes = ["trajectory", "time", "channel", "y", "x"]
        model = {"name": "resnet", "width": 4, "blocks": [1], "dropout": 0.5}
        stages: dict[str, dict[str, object]] = {
            "data": {"kind": "ingest", "path": "u.h5", "variables": ["u"], "vectors": ["u"], "axes": axes},
            "windows": {"kind": "split", "needs": ["data"], "history": 1, "horizon": LEADS},
            "base": {"kind": "pretrain", "needs": ["windows"], "model": model, "steps": 1, "batch": 1},
            "evaluate": {"kind": "evaluate", "needs": ["windows", "base"], "splits": ["test"], "max_windows": 1},
        }
        stages["evaluate"] |= {
            "metrics": [*metrics, {"name": "spread_skill" if ensemble else "mse", "label": f"run{self.runs}"}]
        }
        (self.folder / "p.toml").write_text(f"stages = {toml(stages)}")
        environment = os.environ | {"FLOWTUNE_DATA": "data", "FLOWTUNE_CACHE": str(self.folder.parent / "cache")}
        before = children_seconds()
        command = [self.flowtune, "run", "p.toml", "--json", "--threads", "1"]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return children_seconds() - before


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def best(work: Callable[[], object]) -> float:
    """The least processor time of up to 20 calls, or of as many as fit in a tenth of a second."""
    times: list[float] = []
    while len(times) < 20 and sum(times) < 0.1:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    flowtune, cases = str(Path(sys.argv[1]).resolve()), sys.argv[2:] or list(CASES)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        study = functools.cache(lambda shape: Study(flowtune, Path(folder), shape))
        if "perceptual" in cases:
            # Neither side is timed while it downloads.
            network()
            study(SHAPES[0]).evaluate("perceptual", 1)
        print("| metric | peer | usual, ms | peer's | large, ms | peer's | growth |\n|---|---|---|---|---|---|---|")
        for case in cases:
            shapes = [SHAPES[0], ODD_SQUARE] if case == "tke_spectrum_tfnet" else SHAPES
            times = [1000 * seconds for shape in shapes for seconds in study(shape).seconds(case)]
            figures = " | ".join(f"{one:.{2 if one < 10 else 0}f}" for one in times)
            name, *form = case.split()
            print(
                f"| {', '.join([f'`{name}`', *form])} | {CASES[case].library} | {figures} | {times[2] / times[0]:.0f} |"
            )


if __name__ == "__main__":
    main()
