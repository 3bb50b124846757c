"""Trains a small convolutional network in PyTorch on the MSE, and forecasts the validation and test windows."""

import sys

import numpy as np
import torch
from torch import nn

import windows
from windows import HISTORY, HORIZON, TASK

STEPS, BATCH, WIDTH = int(sys.argv[1]), 8, 32
CHANNELS = len(TASK["state"])
SCALE = torch.tensor([channel["scale"] for channel in TASK["state"]])


def load(rows: list[windows.Row], count: int) -> torch.Tensor:
    """`[window, time, channel, y, x]`, at a size near one."""
    return (torch.from_numpy(np.stack([windows.frames(row, count) for row in rows])) / SCALE).permute(0, 1, 4, 2, 3)


def convolution(inputs: int, outputs: int, dilation: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)


torch.manual_seed(0)
hidden = [layer for dilation in (2, 4, 1) for layer in (convolution(WIDTH, WIDTH, dilation), nn.GELU())]
network = nn.Sequential(convolution(HISTORY * CHANNELS, WIDTH), nn.GELU(), *hidden, convolution(WIDTH, HORIZON * CHANNELS))


def forecast(history: torch.Tensor) -> torch.Tensor:
    last = history[:, -1:]
    features = torch.cat([last, 3 * history.diff(dim=1)], dim=1).flatten(1, 2)
    return last + network(features).unflatten(1, (HORIZON, CHANNELS))


training = windows.of_split("train")
optimizer = torch.optim.Adam(network.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=STEPS)
for _ in range(STEPS):
    batch = load([training[index] for index in torch.randint(len(training), (BATCH,))], HISTORY + HORIZON)
    optimizer.zero_grad()
    nn.functional.mse_loss(forecast(batch[:, :HISTORY]), batch[:, HISTORY:]).backward()
    optimizer.step()
    schedule.step()

held_out = windows.of_split("validation", "test")
with torch.no_grad():
    windows.save(held_out, [(forecast(load([row], HISTORY))[0].permute(0, 2, 3, 1) * SCALE).numpy() for row in held_out])
