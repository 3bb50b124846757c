"""h5py and xarray open what `flowtune predict` writes, and it is the forecast that `evaluate` scored."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import duckdb
import h5py
import numpy as np
import pytest
import xarray as xr


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_xarray_opens_a_forecast_with_its_coordinates(
    flowtune: Callable[..., None], run: Path, tmp_path: Path, engine: Literal["netcdf4", "h5netcdf"]
) -> None:
    source, output = run / "simulation/rayleigh_benard.hdf5", tmp_path / "forecast.h5"
    flowtune("predict", run / "tuned", source, "--output", output, "--start", "4")
    with h5py.File(source) as file, xr.open_dataset(output, engine=engine) as forecast:
        velocity = forecast["velocity"]
        assert velocity.dims == ("trajectory", "lead", "y", "x", "velocity_component")
        assert np.array_equal(velocity["x"], file["dimensions/x"])
        assert np.array_equal(velocity["y"], file["dimensions/y"])
        assert np.allclose(velocity["time"][7], file["dimensions/time"][6:9])
        errors = ((velocity.to_numpy() - file["t1_fields/velocity"][:, 6:9].swapaxes(2, 3)) ** 2).mean((1, 2, 3, 4))
    scored = duckdb.execute(f"""
        SELECT trajectory, value FROM '{run}/evaluate/scores.parquet' JOIN '{run}/windows/windows.parquet' USING ("window")
        WHERE model = 'tuned' AND metric = 'mse' AND lead IS NULL AND channel IS NULL AND start = 4""").fetchall()
    assert len(scored) == 6
    assert [errors[trajectory] for trajectory, _ in scored] == pytest.approx([value for _, value in scored], rel=1e-4)
