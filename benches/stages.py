"""Times every kind of stage, perturbation, objective and command, at a usual size and at ten times the cells.

Usage: python benches/stages.py FLOWTUNE

The data is random and smooth, with the convection's two channels. Stages run one at a time, on two threads, and their
times are those that `run --json` prints. A command's time is the least of three, for the whole process. A peer gets its
input in memory, and writes nothing.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import h5py
import numpy as np
import torch
from scipy import fft, ndimage

from metrics import ratios, toml
from train_step import Fno, keep_freed_pages

# The second has ten times the cells, and sides that are prime.
SHAPES = [(32, 64), (101, 211)]
RUNS, FRAMES, PAIRS, STEPS = 8, 40, 50, 30
# Of one trajectory, as validation and test each have.
WINDOWS = FRAMES - 7
QUERY = "SELECT model, metric, lead, sum(sum) / sum(count) AS mean FROM {} GROUP BY model, metric, lead"
KINDS = {"base": "pretrain", "windows": "split"}
Stage = dict[str, object]


def stage(kind: str, *needs: str, **parameters: object) -> Stage:
    return {"kind": kind, "needs": ["windows", *needs], **parameters}


def stages(shape: tuple[int, int]) -> dict[str, Stage]:
    axes, peers_model = ["trajectory", "time", "channel", "y", "x"], {"width": 32, "layers": 4, "modes": 12}
    samples = {
        f"sample {name}": stage("sample", "pastnet" if name == "codebook" else "base", pairs=PAIRS, perturbations=[name])
        for name in ["output", "gaussian", "perlin", "latent", "codebook"]
    }
    objectives = {
        f"dpo {name}": stage("dpo", "base", "rank", "fit distances", objective=name, steps=STEPS)
        for name in ["scorer", "pairs", "published", "direct", "transform"]
    }
    return {
        "simulate": {"kind": "simulate", "equation": "rayleigh_benard", "runs": 2, "spin_up": 0}
        | {"frames": 20 if shape == SHAPES[0] else 200},
        "ingest": {"kind": "ingest", "path": "u.h5", "variables": ["u"], "axes": axes, "periodic": ["y", "x"]},
        "windows": {"kind": "split", "needs": ["ingest"]},
        "base": stage("pretrain", model={"name": "fno", "head_width": 128} | peers_model, steps=STEPS),
        "pastnet": stage("pretrain", model="pastnet", steps=1),
        **samples,
        "rank": stage("rank", "sample output", metric="spectrum_mape"),
        "fit distances": stage("fit", "sample output", "rank"),
        "fit convolutional": stage("fit", "sample output", "rank", scorer="convolutional", steps=STEPS),
        **objectives,
        "ppo": stage("ppo", "base", steps=STEPS),
        "import": stage("import", path="forecasts.npz"),
        "evaluate": stage("evaluate", "base", metrics=["mse", "spectrum_mape"]),
        "report": stage("report", "evaluate", "fit distances"),
    }


def best(work: Callable[[], object], rounds: int = 3) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


class Study:
    def __init__(self, flowtune: str, folder: Path, shape: tuple[int, int]) -> None:
        self.flowtune, self.folder, self.shape = flowtune, folder, shape
        noise = np.random.default_rng(0).standard_normal((RUNS, FRAMES, 2, *shape), dtype="f4")
        self.frames = ndimage.gaussian_filter(noise, (0, 3, 0, 1, 1), mode="wrap")
        with h5py.File(folder / "u.h5", "w") as file:
            file["u"] = self.frames
        named = {json.dumps(name): one for name, one in stages(shape).items()}
        (folder / "p.toml").write_text(f"resources.cpus = 2\nstages = {toml(named)}")
        (folder / "forecasts.npz").touch()

    def call(self, *arguments: str) -> str:
        environment = os.environ | {"FLOWTUNE_DATA": "data"}
        command = [self.flowtune, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        return done.stdout if done.returncode == 0 else sys.exit(done.stderr)

    def run(self, *arguments: str) -> dict[str, float]:
        lines = map(json.loads, self.call("run", "p.toml", "--json", "--threads", "2", *arguments).splitlines())
        return {line["stage"]: line["seconds"] for line in lines if line["status"] == "ran"}

    def ours(self) -> dict[str, float]:
        times = self.run("--until", "windows")
        ids = duckdb.read_parquet(f"{self.folder}/data/runs/p/windows/windows.parquet").fetchnumpy()["window"]
        np.savez(self.folder / "forecasts.npz", window=ids, forecast=np.ones((len(ids), 4, *self.shape, 2), "f4"))
        times |= self.run()
        commands = {
            "run, all cached": ["run", "p.toml"],
            "plan": ["plan", "p.toml"],
            "show a result": ["show", "p.toml", "evaluate"],
            "show a file": ["show", "u.h5"],
            "query": ["query", "p.toml", QUERY.format("evaluate_scores")],
            "predict": ["predict", "data/runs/p/base", "u.h5", "--output", "forecast.h5", "--threads", "2"],
            "runs": ["runs", "p.toml"],
            "diff": ["diff", "p:1", "p:2"],
            "verify": ["verify"],
            "gc": ["gc"],
            "keep": ["keep", "p.toml"],
            "init": ["init", "rbc"],
        }
        return times | {name: best(functools.partial(self.call, *words)) for name, words in commands.items()}

    def peers(self) -> dict[str, tuple[str, float]]:
        """Each does the main part of a row's work."""
        network, window = Fno(32), self.frames[0, :4]
        history, truth = torch.from_numpy(window.reshape(1, 8, *self.shape)), self.frames[0, 4:8]
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        gains = np.ones((self.shape[0], self.shape[1] // 2 + 1), "f4")

        def forecast(batch: int = 1) -> torch.Tensor:
            return network(history.expand(batch, -1, -1, -1))

        def learn(loss: Callable[[torch.Tensor], torch.Tensor]) -> None:
            optimizer.zero_grad()
            loss(forecast(8)).backward()
            optimizer.step()

        def with_head(values: torch.Tensor) -> torch.Tensor:
            headed = torch.fft.irfft2(torch.fft.rfft2(values) * torch.from_numpy(gains), s=self.shape)
            return headed.square().mean() + torch.fft.rfft2(headed).abs().square().mean((0, 1)).log().mean()

        step, tuning_step = best(lambda: learn(lambda values: values.square().mean())), best(lambda: learn(with_head))
        with torch.inference_mode():
            one = min(best(forecast), best(lambda: forecast(8)) / 8)
        transform = best(lambda: fft.irfft2(fft.rfft2(window, workers=2) * gains, self.shape, workers=2))
        spectrum = best(lambda: ratios(window, truth))
        script = f"import duckdb; duckdb.sql({QUERY.format(repr('data/runs/p/evaluate/scores.parquet'))!r}).fetchall()"
        query = best(lambda: subprocess.run([sys.executable, "-c", script], cwd=self.folder, check=True))
        searched = min(max(2**19 // window.size, 12), WINDOWS)
        noisy = ("PyTorch", 2 * PAIRS * one)
        return {
            "base": ("PyTorch", STEPS * step + WINDOWS * one),
            "sample output": ("PyTorch, SciPy", PAIRS * (one + 2 * transform)),
            "sample gaussian": noisy,
            "sample perlin": noisy,
            "sample latent": noisy,
            "rank": ("SciPy", 2 * PAIRS * spectrum),
            # Besides its steps, 8 to set λ, and 5 to 7 blends on the validation windows.
            "dpo scorer": ("PyTorch", (STEPS + 8) * tuning_step + 5 * WINDOWS * (one + transform + spectrum)),
            "dpo transform": ("PyTorch, SciPy", 246 * searched * (transform + spectrum) + 5 * WINDOWS * (one + spectrum)),
            "evaluate": ("PyTorch, SciPy", 2 * WINDOWS * (one + 2 * spectrum)),
            "query": ("DuckDB, from Python", query),
        }


def main() -> None:
    flowtune = str(Path(sys.argv[1]).resolve())
    keep_freed_pages()
    torch.set_num_threads(2)
    results = []
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            study = Study(flowtune, Path(folder), shape)
            results.append((study.ours(), study.peers()))
    (usual, usual_peers), (large, large_peers) = results
    print("| what | usual, ms | large, ms | growth | peer | usual, ms | large, ms |\n|---|--:|--:|--:|---|--:|--:|")
    for name in [*stages(SHAPES[0]), *list(usual)[len(stages(SHAPES[0])) :]]:
        times = f"{1e3 * usual[name]:.0f} | {1e3 * large[name]:.0f} | {large[name] / usual[name]:.1f}"
        peer = " | |"
        if name in usual_peers:
            peer = f"{usual_peers[name][0]} | {1e3 * usual_peers[name][1]:.0f} | {1e3 * large_peers[name][1]:.0f}"
        if name != "pastnet":
            print(f"| {KINDS.get(name, name)} | {times} | {peer} |")


if __name__ == "__main__":
    main()
