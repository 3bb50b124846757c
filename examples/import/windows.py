"""Reads flowtune's windows with pyarrow, inside a `command` stage that needs the stages `data` and `windows`."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

Row = dict[str, Any]
DATA, WINDOWS, OUT = (Path(os.environ[f"FLOWTUNE_{name}"]) for name in ("IN_data", "IN_windows", "OUT"))
TASK = json.loads((WINDOWS / "task.json").read_text())
HISTORY, HORIZON = TASK["history"], TASK["horizon"]
STATE = list(dict.fromkeys(channel["variable"] for channel in TASK["state"]))
FRAMES = {(row["trajectory"], row["step"]): row for row in pq.read_table(DATA / "frames.parquet").to_pylist()}
SHARDS = {int(path.stem): pa.ipc.open_file(pa.memory_map(str(path))).read_all() for path in DATA.glob("frames/*.arrow")}


def of_split(*splits: str) -> list[Row]:
    return [row for row in pq.read_table(WINDOWS / "windows.parquet").to_pylist() if row["split"] in splits]


def variable(name: str, frame: Row) -> NDArray[np.float32]:
    """`[*space, channel]`, in physical units, with NaN where it is missing."""
    shard = SHARDS[frame["shard"]]
    about, stored = shard.schema.field(name).metadata, shard[name][frame["row"]].values.to_numpy()
    values = stored * float(about[b"scale"]) + float(about[b"offset"])
    values = np.where(stored == float(about.get(b"missing", "nan")), np.nan, values)
    return values.astype(np.float32).reshape(json.loads(about[b"shape"]))


def frames(window: Row, count: int) -> NDArray[np.float32]:
    """A window's first frames, as `[time, *space, channel]`."""
    tile = tuple(slice(first, first + size) for first, size in zip(window["origin"], window["shape"], strict=True))
    rows = [FRAMES[window["trajectory"], window["start"] + step] for step in range(count)]
    return np.stack([np.concatenate([variable(name, row)[tile] for name in STATE], axis=-1) for row in rows])


def save(windows: list[Row], forecasts: list[NDArray[np.float32]]) -> None:
    """For `import`. Each forecast is `[lead, *space, channel]`."""
    np.savez(OUT / "forecasts.npz", window=[row["window"] for row in windows], forecast=np.stack(forecasts))
