"""Generates a dataset of real QR codes and barcodes, in perspective, among clutter that resembles them.

pip install segno python-barcode
python examples/codes/make_pictures.py FOLDER
"""

import argparse
import string
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import barcode
import numpy as np
import segno
from PIL import Image, ImageDraw, ImageFilter, ImageFont

NAMES = ["QR code", "barcode"]
SIZES = [(448, 336), (336, 448), (400, 400), (480, 270)]
SUPERSAMPLING = 2

font = cache(ImageFont.load_default)


def colour(random, low=0, high=256):
    grey, vivid = random.integers(low, high), random.integers(low, high, 3)
    return tuple(np.round(grey + (vivid - grey) * random.random()).astype(int).tolist())


def words(random, length, letters=string.ascii_letters + string.digits + "  ./-"):
    return "".join(random.choice(list(letters), length))


def qr_code(random):
    """Which cells are dark, and the quiet zone's width in cells."""
    code = segno.make_qr(words(random, int(random.uniform(2, 11) ** 2)), error=random.choice(list("LMQH")))
    return np.array(code.matrix, bool), random.uniform(1, 5)


def bar_code(random):
    kind = random.choice(["ean13", "ean13", "upca", "ean8", "code128", "code39", "itf"])
    length = {"ean13": 12, "upca": 11, "ean8": 7}.get(kind, random.integers(6, 14))
    text = words(random, length, string.digits + string.ascii_uppercase * kind.startswith("code"))
    bars = np.array([module != "0" for module in barcode.get(kind, text).build()[0]])
    return np.tile(bars, (int(len(bars) * random.uniform(0.15, 0.7)), 1)), random.uniform(4, 14)


def decoy(random):
    """Stripes, checks, grids and static: what a finder that has not seen them would mistake for a code."""
    rows, columns = np.indices(random.integers(8, 40, 2))
    period = random.integers(2, 6)
    patterns = [
        columns % period == 0,
        (rows // period + columns // period) % 2 == 0,
        (rows % period == 0) | (columns % period == 0),
        random.random(rows.shape) < random.choice([0.1, 0.2, 0.8]),
    ]
    return patterns[random.integers(len(patterns))], random.uniform(0, 3)


def printed(random, cells, margin, caption):
    """A label, and the corners of the symbol on it."""
    scale = max(2, 400 // cells.shape[1])
    ink, paper = colour(random, 0, 80), colour(random, 170, 256)
    symbol = Image.fromarray(np.where(cells[..., None], ink, paper).astype(np.uint8).repeat(scale, 0).repeat(scale, 1))
    (width, height), left = symbol.size, round(margin * scale)
    top, below = left + int(random.integers(60) * (random.random() < 0.3)), left + 44 * bool(caption)
    label = Image.new("RGBA", (width + 2 * left, top + height + below), paper)
    label.paste(symbol, (left, top))
    if caption:
        ImageDraw.Draw(label).text((left + width / 2, top + height + 4), caption, ink, font(36), anchor="mt")
    return label, rectangle(left, top, left + width, top + height)


def rectangle(left, top, right, bottom):
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def homography(source, destination):
    equations = []
    for (x, y), (u, v) in zip(source, destination, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.linalg.solve(equations, destination.ravel())


def stick(random, canvas, label, symbol, taken):
    """Lays the label in perspective where it hides no other. Returns the symbol's box, if there was room."""
    side = min(canvas.size) * np.exp(random.uniform(np.log(0.14), np.log(0.95)))
    angle = (
        random.uniform(0, 2 * np.pi)
        if random.random() < 0.4
        else random.normal(0, 0.1) + np.pi / 2 * random.choice([0, 0, 1])
    )
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    shape = (symbol - symbol.mean(0)) * side / np.ptp(symbol, axis=0).max()
    shape = (shape * random.uniform(0.8, 1.2, (4, 2)) * [random.uniform(0.7, 1), 1]) @ turn
    for _ in range(20):
        corners = shape + random.uniform(0, canvas.size)
        low, high = corners.min(0), corners.max(0)
        reach = 0.25 * (high - low)
        if (low < 0).any() or (high > canvas.size).any():
            continue
        if not any((low - reach < box[2:]).all() and (high + reach > box[:2]).all() for box in taken):
            mapping = homography(corners, symbol).tolist()
            warped = label.transform(canvas.size, Image.Transform.PERSPECTIVE, mapping, Image.Resampling.BILINEAR)
            canvas.paste(warped, mask=warped)
            return np.concatenate([low, high])
    return None


def texture(random, size, coarsest):
    """Noise with more contrast at larger scales, as photographs have."""
    total = np.zeros((size[1], size[0]), np.float32)
    for octave in range(4):
        cells = np.maximum(2, coarsest * 3**octave * random.uniform(0.4, 2, 2)).astype(int)
        noise = Image.fromarray(random.normal(0, 0.6**octave, cells).astype(np.float32))
        total += np.asarray(noise.resize(size, Image.Resampling.BILINEAR))
    return total[..., None]


def clutter(random, size):
    canvas = Image.new("RGB", size, colour(random))
    pen = ImageDraw.Draw(canvas)
    for _ in range(int(random.uniform(0, 14) ** 2)):
        centre, radius = random.uniform(0, size), np.exp(random.uniform(np.log(5), np.log(size[0] / 3), 2))
        box, kind = [*(centre - radius), *(centre + radius)], random.integers(6)
        points = (centre + random.normal(0, radius, (4, 2))).ravel().tolist()
        if kind < 2:
            (pen.rectangle, pen.ellipse)[kind](box, colour(random), colour(random), int(random.integers(4)))
        elif kind == 2:
            pen.polygon(points, colour(random))
        elif kind == 3:
            pen.line(points, colour(random), int(random.integers(1, 9)))
        elif kind == 4:  # a fence
            tint, step = colour(random), random.normal(0, 10, 2)
            for post in range(random.integers(4, 20)):
                pen.line(np.add(points[:4], np.tile(step * post, 2)).tolist(), tint, int(np.hypot(*step) / 2) + 1)
        elif random.random() < 0.3:
            text = "\n".join(words(random, random.integers(4, 30)) for _ in range(random.integers(1, 7)))
            pen.text(tuple(centre), text, colour(random), font(int(random.choice([12, 16, 24, 40, 64]))))
    rough = np.asarray(canvas) + texture(random, size, random.integers(3, 30)) * random.uniform(0, 45)
    return Image.fromarray(rough.clip(0, 255).astype(np.uint8))


def photograph(random, canvas, size):
    """Uneven light, a soft lens and a noisy sensor."""
    image = canvas.resize(size, Image.Resampling.BOX).filter(ImageFilter.GaussianBlur(random.uniform(0, 1.1) ** 2))
    light = random.uniform(0.6, 1.1) * (1 + 0.12 * texture(random, size, 2)) * random.uniform(0.9, 1.1, 3)
    pixels = np.asarray(image) * light + random.normal(0, random.uniform(0, 7), (*size[::-1], 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def make(folder, number):
    random = np.random.default_rng(number)
    size = SIZES[number % len(SIZES)]
    canvas, taken, lines = clutter(random, tuple(SUPERSAMPLING * side for side in size)), [], []
    for _ in range(random.integers(3)):
        stick(random, canvas, *printed(random, *decoy(random), ""), [])
    for class_id in random.integers(2, size=random.integers(6)):
        caption = words(random, 12, string.digits) if class_id and random.random() < 0.7 else ""
        box = stick(random, canvas, *printed(random, *(qr_code, bar_code)[class_id](random), caption), taken)
        if box is not None:
            taken.append(box)
            low, high = box.reshape(2, 2) / canvas.size
            lines.append(" ".join([str(class_id), *(f"{value:.5f}" for value in (*(low + high) / 2, *(high - low)))]))
    photograph(random, canvas, size).save(folder / f"{number}.jpg", quality=int(random.integers(50, 96)))
    (folder / f"{number}.txt").write_text("".join(f"{line}\n" for line in lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", type=int, default=2700)
    parser.add_argument("--valid", type=int, default=300)
    arguments = parser.parse_args()
    root, total = arguments.folder, arguments.valid + arguments.train
    with ProcessPoolExecutor() as pool:
        for part, numbers in (("valid", range(arguments.valid)), ("train", range(arguments.valid, total))):
            (root / part).mkdir(parents=True)
            list(pool.map(partial(make, root / part), numbers, chunksize=16))
    (root / "codes.names").write_text("\n".join(NAMES) + "\n")
    lines = ["classes = 2", f"train = {root / 'train'}", f"valid = {root / 'valid'}", f"names = {root / 'codes.names'}"]
    (root / "codes.data").write_text("\n".join([*lines, f"backup = {root / 'backup'}", ""]))
    print(f"Wrote {total} pictures and {root / 'codes.data'}")


if __name__ == "__main__":
    main()
