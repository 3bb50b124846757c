#!/usr/bin/env python3
"""Time flowtune's training step beside PyTorch's, in turn, and print a table.

Each time is the least of a few rounds' medians. Memory is the peak resident size of the whole process.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# A step's matrix products at the usual sizes, with convolutions and edge layers counted as PyTorch computes them.
GFLOP = {"fno": 6.9, "unet": 22.0, "vit": 13.0, "egnn": 1.0}
OTHER_GRIDS = ["--shape 37x49", "--shape 64x448 --batch 4", "--width 20", "--width 48", "--batch 4", "--batch 64"]
OTHER_PARTICLES = ["--shape 20", "--width 20", "--width 48", "--batch 4", "--batch 64"]
PYTORCH_ON_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}


@dataclass(order=True)
class Timing:
    step_ms: float
    megabytes: float
    parameters: int


def run(command: list[str], environment: dict[str, str]) -> tuple[dict[str, float], float]:
    """The line that a command prints, and its peak memory in megabytes."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        assert process.stdout is not None
        line = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return json.loads(line), usage.ru_maxrss * 1024 / 1e6


def timing(command: list[str], environment: dict[str, str]) -> Timing:
    line, megabytes = run(command, environment)
    return Timing(line["step_ms"], megabytes, int(line["parameters"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowtune", help="the binary")
    parser.add_argument("workloads", nargs="*", default=list(GFLOP))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=11)
    parser.add_argument("--avx2", action="store_true", help="keep both sides from using AVX-512")
    parser.add_argument("--other-sizes", action="store_true", help="also time sizes that the kernels were not tuned to")
    args = parser.parse_args()
    shared = ["--threads", str(args.threads), "--steps", str(args.steps)]
    flowtune = [args.flowtune, "bench", *shared, "--kernels", "avx2" if args.avx2 else "fused"]
    pytorch = [sys.executable, str(Path(__file__).with_name("train_step.py")), *shared]
    peak = run([*flowtune, "peak"], {})[0]["gflops"]
    print(f"{args.threads} threads, f32; one core's peak is {peak} GFLOP/s\n")
    print("| workload | parameters | PyTorch's | ms | PyTorch's | speed-up | MB | PyTorch's | share of peak |")
    print("|---" * 9 + "|")
    for name in args.workloads:
        others = (OTHER_PARTICLES if name == "egnn" else OTHER_GRIDS) if args.other_sizes else []
        for sizes in ["", *others]:
            case = [name, *sizes.split()]
            rounds = [
                (timing([*flowtune, *case], {}), timing([*pytorch, *case], PYTORCH_ON_AVX2 if args.avx2 else {}))
                for _ in range(args.rounds)
            ]
            ours, theirs = (min(side) for side in zip(*rounds, strict=True))
            share = "" if sizes else f"{1e3 * GFLOP[name] / ours.step_ms / (peak * args.threads):.0%}"
            print(
                f"| {' '.join(case)} | {ours.parameters:,} | {theirs.parameters:,} "
                f"| {ours.step_ms:.1f} | {theirs.step_ms:.1f} | {theirs.step_ms / ours.step_ms:.1f}x "
                f"| {ours.megabytes:.0f} | {theirs.megabytes:.0f} | {share} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
