"""Times flowtune's engine, DVC and Snakemake on the same graphs of trivial shell stages.

Each stage reads the one before it and the one at half its position, and writes a few bytes. A time is the median
wall time of the whole command. `dvc` and `snakemake` are taken from PATH.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ENVIRONMENT = os.environ | {"DVC_NO_ANALYTICS": "1", "FLOWTUNE_DATA": "data", "FLOWTUNE_CACHE": ""}


def needs(stage: int) -> list[int]:
    return sorted({stage - 1, stage // 2}) if stage else []


def shell(word: int, inputs: list[str], output: str) -> str:
    return f"echo {word} | cat - {' '.join(inputs)} | cksum > {output}"


def flowtune_files(words: list[int]) -> dict[str, str]:
    text = ""
    for stage, word in enumerate(words):
        run = shell(word, [f"$FLOWTUNE_IN_s{need}/x" for need in needs(stage)] or ["in.txt"], "$FLOWTUNE_OUT/x")
        text += f"[stages.s{stage}]\nkind = 'command'\nneeds = {[f's{need}' for need in needs(stage)]}\n"
        text += f"files = {[] if stage else ['in.txt']}\nrun = '{run}'\n"
    return {"p.toml": text}


def dvc_files(words: list[int]) -> dict[str, str]:
    stages = {}
    for stage, word in enumerate(words):
        inputs = [f"s{need}.txt" for need in needs(stage)] or ["in.txt"]
        stages[f"s{stage}"] = {"cmd": shell(word, inputs, f"s{stage}.txt"), "deps": inputs, "outs": [f"s{stage}.txt"]}
    return {"dvc.yaml": json.dumps({"stages": stages}, indent=1)}


def snakemake_files(words: list[int]) -> dict[str, str]:
    text = f"rule all:\n  input: 's{len(words) - 1}.txt'\n"
    for stage, word in enumerate(words):
        inputs = [f"s{need}.txt" for need in needs(stage)] or ["in.txt"]
        run = shell(word, inputs, f"s{stage}.txt")
        text += f"rule s{stage}:\n  input: {inputs}\n  output: 's{stage}.txt'\n  shell: '{run}'\n"
    return {"Snakefile": text}


def script_files(words: list[int]) -> dict[str, str]:
    """The stages' own work: the same commands, each in a shell of its own, with no engine."""
    runs = (
        shell(word, [f"s{need}.txt" for need in needs(stage)] or ["in.txt"], f"s{stage}.txt")
        for stage, word in enumerate(words)
    )
    return {"all.sh": "".join(f"sh -c '{run}'\n" for run in runs)}


@dataclass
class Tool:
    files: Callable[[list[int]], dict[str, str]]
    command: list[str]
    last_output: str = "s{}.txt"
    setup: list[str] | None = None


def timed(command: list[str], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=ENVIRONMENT, check=True, capture_output=True)
    return time.perf_counter() - start


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).write_text(text)


def trial(tool: Tool, stages: int) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder, words = Path(name), list(range(stages))
        write(folder, tool.files(words) | {"in.txt": "input"})
        if tool.setup:
            timed(tool.setup, folder)
        yield "cold", timed(tool.command, folder)
        yield "nothing changed", timed(tool.command, folder)
        output = folder / tool.last_output.format(stages - 1)
        before = output.read_text()
        write(folder, tool.files([*words[:-1], stages]))
        yield "last parameter changed", timed(tool.command, folder)
        assert output.read_text() != before, "the last stage did not run again"


def scale(flowtune: str) -> Iterator[tuple[str, float]]:
    def median(*arguments: str) -> float:
        return statistics.median(timed([flowtune, *arguments], folder) for _ in range(5))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder, flowtune_files(list(range(10_000))) | {"in.txt": "input"})
        yield "plan of 10,000 stages, none cached", median("plan", "p.toml")
        yield "cold run of 10,000 stages", timed([flowtune, "run", "p.toml"], folder)
        yield "plan of 10,000 stages, all cached", median("plan", "p.toml")
        write(folder, {"in.txt": "other"})
        yield "plan of 10,000 stages, first input changed", median("plan", "p.toml")


def large_input(flowtune: str) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder, run = Path(name), [flowtune, "run", "p.toml"]
        text = flowtune_files(list(range(7)))["p.toml"].replace("['in.txt']", "['in.txt', 'large/*']")
        write(folder, {"p.toml": text, "in.txt": "input"})
        (folder / "large").mkdir()
        for index in range(1000):
            (folder / f"large/{index}.bin").write_bytes(index.to_bytes(4) * 500_000)
        yield "7 stages on 2 GB in 1,000 files, cold", timed(run, folder)
        yield "7 stages on 2 GB in 1,000 files, nothing changed", statistics.median(timed(run, folder) for _ in range(9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowtune", help="the binary")
    parts = ["flowtune", "sh", "dvc", "snakemake", "large-input", "scale"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--stages", nargs="+", type=int, default=[7, 200])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    flowtune = str(Path(arguments.flowtune).resolve())
    tools = {
        "flowtune": Tool(flowtune_files, [flowtune, "run", "p.toml", "--threads", "2"], "data/runs/p/s{}/x"),
        "sh": Tool(script_files, ["sh", "all.sh"]),
        "dvc": Tool(dvc_files, ["dvc", "repro", "--quiet"], setup=["dvc", "init", "--no-scm", "--quiet"]),
        "snakemake": Tool(snakemake_files, ["snakemake", "--cores", "2", "--quiet"]),
    }
    for part in arguments.only:
        if part not in tools:
            for case, seconds in (scale if part == "scale" else large_input)(flowtune):
                print(f"flowtune   {case:50} {seconds:9.4f} s", flush=True)
        elif shutil.which(tools[part].command[0]) is None:
            parser.error(f"{tools[part].command[0]} is not installed")
        else:
            for stages in arguments.stages:
                trials = [dict(trial(tools[part], stages)) for _ in range(arguments.repeats)]
                for case in trials[0]:
                    seconds = statistics.median(times[case] for times in trials)
                    print(f"{part:10} {f'{stages} stages, {case}':50} {seconds:9.4f} s", flush=True)


if __name__ == "__main__":
    main()
