#!/usr/bin/env python3
"""Runs `hiptape view` in a terminal emulator, and saves its screens as images.

Needs `pip install pillow pyte` and the DejaVu fonts. With no options it remakes the manual's images: from the sample
trace, and from recordings of examples/network.cpp and of a CuPy script that it makes under tests/with-rocm.
"""

import argparse
import fcntl
import os
import pty
import re
import select
import shutil
import struct
import subprocess
import tempfile
import termios
from pathlib import Path

import pyte
from PIL import Image, ImageDraw, ImageFont

DOCS = Path(__file__).resolve().parent
SAMPLE_IMAGES = ["graph.png=3j"]
NETWORK_IMAGES = ["operations.png=3"]
TRAINING_IMAGES = ["overview.png=", "timeline.png=2S"]
FONT_SIZE, CELL_WIDTH, CELL_HEIGHT, MARGIN = 20, 12, 24, 12
QUIET_SECONDS = 1
FROM_LEFT, FROM_BELOW = "▏▎▍▌▋▊▉█", "▁▂▃▄▅▆▇█"


def settle(terminal: int, stream: pyte.ByteStream, screen: pyte.Screen) -> None:
    """Reads until the screen has been still for a while; a live one never is."""
    for _ in range(500):
        if select.select([terminal], [], [], QUIET_SECONDS)[0]:
            stream.feed(os.read(terminal, 1 << 16))
        elif "reading" not in screen.display[0]:
            return


def capture(command: list[str], keys: str, columns: int, rows: int) -> pyte.Screen:
    terminal, its_end = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    screen = pyte.Screen(columns, rows)
    stream = pyte.ByteStream(screen)
    environment = os.environ | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
    with subprocess.Popen(command, stdin=its_end, stdout=its_end, env=environment, start_new_session=True) as viewer:
        if not select.select([terminal], [], [], 10)[0]:
            raise SystemExit("the viewer drew nothing")
        settle(terminal, stream, screen)
        # A key can need what the one before it has yet to read. A search is typed at once.
        for step in re.findall(r"/[^\r]*\r|.", keys.replace("\\r", "\r")):
            os.write(terminal, step.encode())
            settle(terminal, stream, screen)
        viewer.terminate()
    return screen


def render(screen: pyte.Screen, light: bool) -> Image.Image:
    ink, paper = ("#24292f", "#ffffff") if light else ("#d8dee9", "#14171c")
    fonts = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", FONT_SIZE) for weight in ("", "-Bold")]
    size = (screen.columns * CELL_WIDTH + 2 * MARGIN, screen.lines * CELL_HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, paper)
    draw = ImageDraw.Draw(image)
    for row in range(screen.lines):
        for column in range(screen.columns):
            cell = screen.buffer[row][column]
            front = ink if cell.fg == "default" else f"#{cell.fg}"
            back = paper if cell.bg == "default" else f"#{cell.bg}"
            if cell.reverse:
                front, back = back, front
            left, top = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
            right, bottom = left + CELL_WIDTH - 1, top + CELL_HEIGHT - 1
            draw.rectangle((left, top, right, bottom), back)
            # As terminals do, it draws block glyphs itself, so that they meet without a seam.
            if cell.data and cell.data in FROM_LEFT:
                draw.rectangle(
                    (left, top, left + CELL_WIDTH * (FROM_LEFT.index(cell.data) + 1) // 8 - 1, bottom), front
                )
            elif cell.data and cell.data in FROM_BELOW:
                draw.rectangle(
                    (left, bottom + 1 - CELL_HEIGHT * (FROM_BELOW.index(cell.data) + 1) // 8, right, bottom), front
                )
            else:
                is_bold = cell.bold and not "\u2500" <= cell.data <= "\u257f"
                draw.text((left, top), cell.data, front, fonts[is_bold])
    return image.quantize(128)


def record_network(hiptape: Path, folder: Path) -> Path:
    program, trace = folder / "network", folder / "network.hiptape"
    commands: list[list[str | Path]] = [
        ["hipcc", "-O2", DOCS.parent / "examples/network.cpp", "-o", program, "-lMIOpen", "-lroctx64"],
        ["env", "MIOPEN_DEBUG_CONV_WINOGRAD=0", hiptape, "record", "-o", trace, "--", program],
    ]
    for command in commands:
        subprocess.run([DOCS.parent / "tests/with-rocm", *command], check=True)
    return trace


def record_training(hiptape: Path, folder: Path) -> Path:
    """The script runs by a short name, since the overview shows its command line."""
    shutil.copy(DOCS.parent / "tests/programs/frameworks/slow_cupy.py", folder / "train.py")
    command: list[str | Path] = [
        "env",
        "-C",
        folder,
        hiptape,
        "record",
        "-o",
        "run.hiptape",
        "--",
        "python3",
        "train.py",
    ]
    subprocess.run([DOCS.parent / "tests/with-rocm", "--frameworks", *command], check=True)
    return folder / "run.hiptape"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", metavar="FILE=KEYS")
    parser.add_argument("--hiptape", default=DOCS.parent / "target/release/hiptape")
    parser.add_argument("--trace", default=DOCS.parent / "examples/sample.hiptape")
    parser.add_argument("--size", default="140x26")
    parser.add_argument("--light", action="store_true")
    options = parser.parse_args()
    columns, rows = map(int, options.size.split("x"))

    def save(trace: Path, images: list[str]) -> None:
        for image in images:
            name, _, keys = image.partition("=")
            screen = capture([str(options.hiptape), "view", str(trace)], keys, columns, rows)
            render(screen, options.light).save(DOCS / name, optimize=True)

    save(options.trace, options.images or SAMPLE_IMAGES)
    if not options.images:
        with tempfile.TemporaryDirectory() as folder:
            save(record_network(options.hiptape, Path(folder)), NETWORK_IMAGES)
            save(record_training(options.hiptape, Path(folder)), TRAINING_IMAGES)


if __name__ == "__main__":
    main()
