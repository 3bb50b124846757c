"""How much of the gain on `rbc` a few choices give. They are scripted from the metric, and made through the page.

Usage: python benches/labels.py FLOWTUNE [CHOICES] [OPTION...]

The options go to flowtune. It shares the cache of `make pipeline NAME=rbc`.
"""

import csv
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from statistics import median

PIPELINE = f"""
extends = "{Path(__file__).resolve().parents[1]}/pipelines/rbc.toml"
[stages.labelled]
kind = "rank"
needs = ["windows", "candidates"]
labels = "labels"
[stages.scorer]
needs = ["windows", "candidates", "labelled"]
"""
FIGURES = """
    SELECT metric, model, value FROM evaluate_metrics WHERE split = 'test' AND lead IS NULL AND channel IS NULL"""
DIFFERENCE = """
    SELECT difference, low, high, blocks FROM evaluate_comparisons
    WHERE split = 'test' AND model = 'tuned' AND reference = 'control' AND metric = 'spectrum_mape'"""


def query(flowtune: str, pipeline: Path, sql: str) -> list[list[str]]:
    output = pipeline.with_name("answer.csv")
    subprocess.run([flowtune, "query", pipeline, sql, "--output", output], check=True, capture_output=True)
    return list(csv.reader(output.read_text().splitlines()))[1:]


def choose(address: str, error: dict[str, float], count: int) -> list[float]:
    """Makes the choices, and gives the seconds from each to the next page."""
    browser, waits = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    page = browser.open(address).read().decode()
    for _ in range(count):
        _, side = min((error[number], side) for side, number in re.findall(r'data-(left|right)="(\d+)"', page))
        [action], start = re.findall(rf'formaction="([^"]+/{side})"', page), time.perf_counter()
        page = browser.open(address + action, data=b"").read().decode()
        waits.append(time.perf_counter() - start)
    return waits


def main(flowtune: str, count: str = "50", *options: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Path(folder) / "rbc-labels.toml"
        pipeline.write_text(PIPELINE)
        subprocess.run([flowtune, "run", pipeline, "--until", "pairs", *options], check=True)
        scores = query(flowtune, pipeline, "SELECT candidate, value FROM pairs_scores WHERE metric = 'spectrum_mape'")
        command = [flowtune, "label", str(pipeline), "--judge", "script", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = next(line.split()[1] for line in server.stdout or [] if line.startswith("Open "))
                waits = choose(address, {number: float(value) for number, value in scores}, int(count))
            finally:
                server.terminate()
        subprocess.run([flowtune, "run", pipeline, *options], check=True)
        value = {(metric, model): float(value) for metric, model, value in query(flowtune, pipeline, FIGURES)}
        difference, low, high, blocks = map(float, query(flowtune, pipeline, DIFFERENCE)[0])
    for metric in ("spectrum_mape", "mse"):
        tuned, fixed, control = (value[metric, model] for model in ("tuned", "fixed", "control"))
        print(f"{metric}: tuned {tuned:.4g}, fixed {fixed:.4g}, control {control:.4g}; ratio {tuned / control:.3f}")
    print(f"spectrum_mape, tuned − control: {difference:.1f} ({low:.1f} to {high:.1f}, from {blocks:.0f} blocks)")
    print(f"from a choice to the next page: {1e3 * median(waits):.0f} ms, the median of {len(waits)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
