"""`flowtune label` in headless Chromium. The choices are scripted from the metric."""

import json
import os
import re
import shutil
import subprocess
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import h5py
import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import Page, expect, sync_playwright

CHAIN = Path(__file__).parents[1] / "chain.toml"
LABELLED = f"""
extends = "{CHAIN}"
[stages.pairs]
metric = "mse"
[stages.labelled]
kind = "rank"
needs = ["windows", "candidates"]
labels = "labels"
[stages.scorer]
needs = ["windows", "candidates", "labelled"]
"""
WAVES = """
[stages]
data = {{ kind = "ingest", path = "waves.h5", variables = ["u"], axes = {axes} }}
windows = {{ kind = "split", needs = ["data"], history = 1, horizon = 2 }}
base = {{ kind = "pretrain", needs = ["windows"], steps = 1, model = {{ name = "fno", width = 4, modes = 2 }} }}
candidates = {{ kind = "sample", needs = ["windows", "base"], pairs = 2 }}
pairs = {{ kind = "rank", needs = ["windows", "candidates"], metric = "mse" }}
"""
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser.new_page(viewport={"width": 1400, "height": 800})


@contextmanager
def served(pipeline: Path) -> Iterator[str]:
    """The page's address. The server is then killed, with no chance to tidy up."""
    command = [os.environ["FLOWTUNE"], "label", str(pipeline), "--judge", "script"]
    environment = os.environ | {"FLOWTUNE_DATA": str(pipeline.parent / "data")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.split()[1] for line in server.stdout or [] if line.startswith("Open "))
        finally:
            server.kill()


def waves(folder: Path, shape: tuple[int, ...]) -> Path:
    with h5py.File(folder / "waves.h5", "w") as file:
        file["u"] = np.sin(0.4 * np.indices((8, 5, *shape)).sum(0))
    (folder / "waves.toml").write_text(WAVES.format(axes=["trajectory", "time", *"zyx"[-len(shape) :]]))
    return folder / "waves.toml"


def shown(page: Page) -> tuple[str, int, int]:
    pair, left, right = (page.get_attribute("main", f"data-{name}") or "" for name in ("pair", "left", "right"))
    return pair, int(left), int(right)


def press(page: Page, key: str) -> None:
    with page.expect_navigation():
        page.keyboard.press(key)


def test_no_choice_is_lost_when_the_server_is_killed_halfway(
    page: Page, run: Path, folder: Path, flowtune: Callable[..., None]
) -> None:
    pipeline, made = folder / "labelled.toml", list[tuple[str, int, int]]()
    pipeline.write_text(LABELLED)
    flowtune("run", pipeline, "--until", "pairs")
    results = folder / "data/runs/labelled"
    error = dict(duckdb.execute(f"SELECT candidate, value FROM '{results}/pairs/scores.parquet'").fetchall())
    for start in (0, 12):
        with served(pipeline) as address:
            page.goto(address)
            for count in range(start, start + 12):
                expect(page.locator("#made")).to_have_text(str(count))
                made.append(shown(page))
                keys = sorted(["ArrowLeft", "ArrowRight"], reverse=error[made[-1][2]] < error[made[-1][1]])
                if count == 5:
                    press(page, keys[1])
                    press(page, "u")
                    assert shown(page) == made[-1]
                press(page, keys[0])
            expect(page.locator("#accuracy")).to_contain_text(re.compile(rf"([7-9].|100)% of {len(made)} held-out"))
            expect(page.get_by_text("Lead 3 of 3")).to_be_visible()
            page.screenshot(path=folder / f"after-{len(made)}.png")
    assert len(set(made)) == 24
    assert {left < right for _, left, right in made} == {True, False}

    flowtune("run", pipeline, "--until", "scorer")
    chosen = dict(duckdb.execute(f"SELECT pair, chosen FROM '{results}/labelled/preferences.parquet'").fetchall())
    assert chosen == {pair: "left" if error[left] < error[right] else "right" for pair, left, right in made}
    assert json.loads((results / "scorer/scorer.json").read_text())["held_out"]["accuracy"] > 0.85
    forecasts = pa.ipc.open_file(run / "candidates/forecasts.arrow").read_all()["forecast"]
    for pair, *sides in made:
        _, values = (folder / f"labels/pairs/{pair}.pair").read_bytes().split(b"\n", 1)
        stored = np.frombuffer(values, "<f4").reshape(3, -1)
        assert np.array_equal(stored[1:], [forecasts[side].values.to_numpy() for side in sides])


@pytest.mark.parametrize(("shape", "panels"), [((48,), 3), ((8, 12, 16), 9)])
def test_lines_and_volumes_are_shown_and_a_tie_is_kept(
    page: Page, tmp_path: Path, shape: tuple[int, ...], panels: int
) -> None:
    with served(waves(tmp_path, shape)) as address:
        page.goto(address)
        page.keyboard.press("p")
        expect(page.locator("#pause")).to_have_attribute("aria-pressed", "true")
        expect(page.locator(".three > :is(img, svg):visible")).to_have_count(panels)
        page.screenshot(path=tmp_path / "page.png")
        press(page, "t")
        press(page, "ArrowRight")
        expect(page.locator("h1")).to_have_text("Every pair is judged")
    lines = (tmp_path / "waves.labels/script.jsonl").read_text().splitlines()
    assert [json.loads(line)["choice"] for line in lines] == ["tie", "right"]


def test_only_the_page_itself_can_choose_and_only_once(page: Page, tmp_path: Path) -> None:
    def status(url: str, method: str, **headers: str) -> int:
        try:
            return int(DIRECT.open(urllib.request.Request(url, method=method, headers=headers)).status)
        except urllib.error.HTTPError as error:
            return error.code

    log = tmp_path / "waves.labels/script.jsonl"
    with served(waves(tmp_path, (8,))) as address:
        page.goto(address)
        origin, secret, _ = address.rsplit("/", 2)
        left = f"{address}{page.get_attribute('form button', 'formaction')}"
        assert status(f"{origin}/", "GET") == status(left.replace(secret, "0" * len(secret)), "POST") == 403
        assert status(address, "GET", Host="elsewhere.invalid") == status(left, "POST", Host="elsewhere.invalid") == 403
        assert {status(left, "POST", Origin=other) for other in ("http://elsewhere.invalid", "null")} == {403}
        assert (status(left, "GET"), log.read_text()) == (404, "")
        assert [status(left, "POST", Origin=origin) for _ in range(2)] == [200, 409]
    assert len(log.read_text().splitlines()) == 1
