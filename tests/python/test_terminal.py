"""Bars and colours are for a terminal alone, and `NO_COLOR` leaves the bars plain."""

import os
import pty
import re
import subprocess
import termios
from pathlib import Path

import pytest

PIPELINE = "[stages.wait]\nkind = 'command'\nrun = 'sleep 0.6'\n"
XTERM = {"TERM": "xterm", "PATH": os.defpath}
COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


def on_terminal(folder: Path, environment: dict[str, str]) -> bytes:
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [os.environ["FLOWTUNE"], "run", "p.toml"]
    subprocess.run(command, cwd=folder, env=environment, stdout=terminal, stderr=terminal, check=True)
    return os.read(reader, 1 << 16)


@pytest.mark.parametrize(("setting", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_has_colours_unless_told_not_to(tmp_path: Path, setting: dict[str, str], coloured: bool) -> None:
    (tmp_path / "p.toml").write_text(PIPELINE)
    shown = on_terminal(tmp_path, XTERM | setting)
    assert b"wait" in shown
    assert bool(COLOUR.search(shown)) == coloured


def test_a_pipe_gets_one_plain_line_for_each_stage(tmp_path: Path) -> None:
    (tmp_path / "p.toml").write_text(PIPELINE)
    command = [os.environ["FLOWTUNE"], "run", "p.toml"]
    done = subprocess.run(command, cwd=tmp_path, env=XTERM, capture_output=True, check=True)
    assert re.fullmatch(rb"wait  ran in [\d.]+ m?s\n", done.stderr)
    assert b"\x1b" not in done.stdout
