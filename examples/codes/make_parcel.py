"""Draws parcel.jpg, the README's sample picture. It is unlike the training pictures, and not one of them."""

from pathlib import Path

import barcode
import numpy as np
import segno
from make_pictures import font, homography, rectangle, texture
from PIL import Image, ImageDraw, ImageFilter


def paste_cells(canvas, cells, corner, cell):
    mask = Image.fromarray(np.uint8(cells) * 255).resize(
        np.multiply(np.shape(cells)[::-1], cell).tolist(), Image.NEAREST
    )
    canvas.paste((25, 25, 30), corner, mask)


def bars(kind, text):
    return [[module != "0" for module in barcode.get(kind, text).build()[0]]]


def shipping_label():
    label = Image.new("RGBA", (900, 1000), (246, 245, 240))
    pen = ImageDraw.Draw(label)
    pen.text((50, 35), "DUSK EXPRESS", "black", font(84))
    pen.text((50, 200), "Loading bay 4\nHarbour Road 12\n\n2.4 kg\nParcel 1 of 1", "black", font(48), spacing=22)
    for y in (155, 590):
        pen.line((0, y, 900, y), "black", 7)
    paste_cells(label, segno.make_qr("dusknet finds codes; it does not read them").matrix, (505, 200), 12)
    paste_cells(label, bars("code128", "DN20481024"), (80, 640), (6, 250))
    pen.text((450, 905), "DN 2048 1024", "black", font(52), anchor="mt")
    return label


def sticker(cells, cell, caption, paper):
    width, height = np.multiply(np.shape(cells)[::-1], cell).tolist()
    label = Image.new("RGBA", (width + 120, height + 170), paper)
    paste_cells(label, cells, (60, 50), cell)
    ImageDraw.Draw(label).text((label.width / 2, height + 75), caption, "black", font(54), anchor="mt")
    return label


def main():
    size, random = (1800, 1200), np.random.default_rng(0)
    cardboard = np.array([188, 146, 98]) + 4 * texture(random, size, 30) + 3 * np.sin(np.arange(size[0]) / 4)[:, None]
    scene = Image.fromarray(cardboard.clip(0, 255).astype(np.uint8))
    ImageDraw.Draw(scene, "RGBA").polygon([(0, 1085), (1800, 1020), (1800, 1150), (0, 1200)], (120, 80, 35, 110))
    labels = {
        ((130, 110), (960, 60), (1020, 960), (150, 1030)): shipping_label(),
        ((1230, 70), (1660, 150), (1590, 630), (1150, 540)): sticker(
            segno.make_qr("returns").matrix, 20, "RETURNS", (250, 225, 120)
        ),
        ((1150, 700), (1690, 665), (1715, 975), (1165, 1020)): sticker(
            bars("ean13", "200123456789"), (6, 230), "2 001234 567893", "white"
        ),
    }
    for corners, label in labels.items():
        mapping = homography(np.array(corners), rectangle(0, 0, *label.size)).tolist()
        warped = label.transform(size, Image.Transform.PERSPECTIVE, mapping, Image.Resampling.BICUBIC)
        scene.paste(warped, mask=warped)
    lit = np.asarray(scene) * np.linspace(1.02, 0.8, size[0])[:, None]
    scene = Image.fromarray(lit.clip(0, 255).astype(np.uint8)).filter(ImageFilter.GaussianBlur(1)).reduce(2)
    scene.save(Path(__file__).with_name("parcel.jpg"), quality=85)


if __name__ == "__main__":
    main()
