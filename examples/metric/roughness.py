"""A metric that flowtune lacks: how far a forecast's total variation is from the truth's, as a log ratio."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from windows import HISTORY, HORIZON, OUT, frames, of_split


def variation(field: NDArray[np.float32]) -> float:
    """The mean step between neighbouring cells of `[lead, *space, channel]`, summed over the axes of space."""
    return float(sum(np.nanmean(np.abs(np.diff(field, axis=axis))) for axis in range(1, field.ndim - 1)))


folder = Path(os.environ["FLOWTUNE_IN_candidates"])
forecasts = pa.ipc.open_file(pa.memory_map(str(folder / "forecasts.arrow"))).read_all()
shape = json.loads(forecasts.schema.field("forecast").metadata[b"shape"])  # [*space, lead, channel]
windows = {row["window"]: row for row in of_split("train", "validation")}

scores = []
for row in pq.read_table(folder / "candidates.parquet").to_pylist():
    forecast = np.moveaxis(forecasts["forecast"][row["candidate"]].values.to_numpy().reshape(shape), -2, 0)
    truth = frames(windows[row["window"]], HISTORY + HORIZON)[HISTORY:]
    scores.append({"candidate": row["candidate"], "roughness": abs(np.log(variation(forecast) / variation(truth)))})
pq.write_table(pa.Table.from_pylist(scores), OUT / "scores.parquet")
