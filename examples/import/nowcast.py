"""An optical-flow nowcast by pysteps: the last frame, carried along by the motion of the frames before it."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pysteps import extrapolation, motion

import windows


def nowcast(window: windows.Row) -> NDArray[np.float32]:
    rain = np.nan_to_num(windows.frames(window, windows.HISTORY)[..., 0])
    frames = xr.Dataset({"rain": (("time", "y", "x"), rain)}, attrs={"precip_var": "rain"})
    flow = motion.get_method("lucaskanade")(frames)
    velocity = np.stack([flow["velocity_x"], flow["velocity_y"]])
    forecast = extrapolation.get_method("semilagrangian")(rain[-1], velocity, windows.HORIZON)
    # What flows in over the edge is unknown to pysteps, but `import` scores every cell: those keep their last value.
    return np.asarray(np.where(np.isnan(forecast), rain[-1], forecast)[..., None], np.float32)


held_out = windows.of_split("validation", "test")
windows.save(held_out, [nowcast(window) for window in held_out])
