"""Writes perceptual.json: what timm's ResNet-18 gives for the frames of tests/product/perceptual.rs.

Usage: python tests/golden/perceptual.py

Needs timm, which downloads the weights.
"""

import json
from pathlib import Path

import timm
import torch

MODEL = "resnet18.a1_in1k"
# Each shape, and how many times its cells are repeated to make the shorter side at least 64.
SHAPES = {(70, 93): 1, (16, 24): 4, (2, 33, 25): 3}


def frames(shape: tuple[int, ...]) -> torch.Tensor:
    """Three frames of whole numbers around zero, which every language computes alike."""
    cells = torch.arange(3 * torch.Size(shape).numel()).reshape(3, *shape)
    frame, row, column = cells // cells[0].numel(), cells // shape[-1], cells % shape[-1]
    return ((row * row // (7 + 9 * frame) + column * (frame + 1) + row * column // 11) % 23 - 11).double()


def distances(network: torch.nn.Module, shape: tuple[int, ...], zoom: int) -> list[float]:
    """From the first frame to each of the others."""
    values = frames(shape)
    images = (values / values.std(correction=0)).reshape(-1, 1, *shape[-2:])
    images = images.repeat_interleave(zoom, -1).repeat_interleave(zoom, -2).expand(-1, 3, -1, -1)
    features = network(images).reshape(3, -1, 512)
    return list((1 - torch.cosine_similarity(features[:1], features[1:], dim=-1)).mean(1).tolist())


def main() -> None:
    network = timm.create_model(MODEL, pretrained=True, num_classes=0).double().eval()
    cases = [{"shape": shape, "by_lead": distances(network, shape, zoom)} for shape, zoom in SHAPES.items()]
    golden = {"library": "timm", "version": timm.__version__, "model": MODEL, "cases": cases}
    Path(__file__).with_suffix(".json").write_text(json.dumps(golden) + "\n")


if __name__ == "__main__":
    main()
