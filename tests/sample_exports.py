"""One set of labels as each labelling tool exports it, written without dusknet's own writers."""

import json
from pathlib import Path

import numpy as np

from dusknet.data.discovery import open_dataset

from sample_data import write, write_picture

WIDTH, HEIGHT = 80, 60
NAMES = ["cat", "dog & pup", "猫"]
BOXES = {
    "train": {"a": [(0, 3, 4, 40, 31), (1, 20, 10, 80, 60)], "b.1": [(2, 0, 0, 9, 7)], "empty": []},
    "valid": {"c d": [(1, 11, 12, 33, 44)]},
    "test": {"e": [(0, 50, 20, 71, 59)]},
}
"""Each picture's boxes: class, left, top, right and bottom."""
PICTURES = [(split, stem, boxes) for split, pictures in BOXES.items() for stem, boxes in pictures.items()]


def read_back(path, **options):
    """The boxes that dusknet reads: for each split and stem, rows of name, left, top, right and bottom."""
    data, found = open_dataset(path, **options), {}
    names = data.names()
    for split in data.splits:
        for sample in data.detector_samples(split, len(names)):
            centres, sizes = sample.labels[:, 1:3].astype(float), sample.labels[:, 3:].astype(float)
            edges = (np.hstack([centres - sizes / 2, centres + sizes / 2]) * (WIDTH, HEIGHT, WIDTH, HEIGHT)).round(1)
            rows = zip(sample.labels[:, 0], edges.tolist(), strict=True)
            found[split, sample.path.stem] = [(names[int(class_id)], *box) for class_id, box in rows]
    return found


def expected(split=None):
    return {(split or own, stem): [(NAMES[c], *box) for c, *box in boxes] for own, stem, boxes in PICTURES}


def yolo(boxes):
    return "".join(
        f"{c} {(x + r) / 2 / WIDTH} {(y + b) / 2 / HEIGHT} {(r - x) / WIDTH} {(b - y) / HEIGHT}\n"
        for c, x, y, r, b in boxes
    )


def voc(boxes, name="stale.jpg", size=(WIDTH, HEIGHT), extra=""):
    objects = "".join(
        f"<object><name>{NAMES[c].replace('&', '&amp;')}</name>{extra}<bndbox><xmin>{x}</xmin><xmax>{r}</xmax>"
        f"<ymin>{y}</ymin><ymax>{b}</ymax></bndbox></object>\n"
        for c, x, y, r, b in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{name}</filename><path>C:\\old\\{name}</path>{sides}\n{objects}</annotation>"


def coco(pictures, prefix="", first=1, step=1, dummy=()):
    images = [
        {"id": number, "file_name": f"{prefix}{stem}.jpg", "width": WIDTH, "height": HEIGHT}
        for number, stem in enumerate(pictures)
    ]
    annotations = [
        {"image_id": number, "category_id": first + step * c, "bbox": [x, y, r - x, b - y], "iscrowd": 0}
        for number, boxes in enumerate(pictures.values())
        for c, x, y, r, b in boxes
    ]
    categories = [{"id": first + step * c, "name": name, "supercategory": "pets"} for c, name in enumerate(NAMES)]
    return json.dumps({"images": images, "annotations": annotations, "categories": [*dummy, *categories[::-1]]})


def _everything():
    return {stem: boxes for _, stem, boxes in PICTURES}


def _pictures(root, pattern, labels=None, text=yolo):
    for split, stem, boxes in PICTURES:
        write_picture(root / pattern.format(split=split, stem=stem), None)
        if labels:
            write(root / labels.format(split=split, stem=stem), text(boxes))


def cvat_yolo(root):
    _pictures(root, "obj_{split}_data/{stem}.jpg", "obj_{split}_data/{stem}.txt")
    for split, pictures in BOXES.items():
        write(root / f"{split}.txt", "".join(f"data/obj_{split}_data/{stem}.jpg\n" for stem in pictures))
    write(root / "obj.names", "\n".join(NAMES))
    write(root / "obj.data", "classes = 3\nnames = data/obj.names\n" + "".join(f"{s} = data/{s}.txt\n" for s in BOXES))


def cvat_ultralytics(root):
    _pictures(root, "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt")
    for split, pictures in BOXES.items():
        write(root / f"{split}.txt", "".join(f"data/images/{split}/{stem}.jpg\n" for stem in pictures))
    names = "".join(f"  {c}: {name}\n" for c, name in enumerate(NAMES))
    write(root / "data.yaml", f"Train: train.txt\nValidation: valid.txt\nTest: test.txt\nnames:\n{names}path: .\n")


def ultralytics_polygons(root):
    def polygons(boxes):
        points = ((c, np.array([(x, y), (r, (y + b) / 2), ((x + r) / 2, b)])) for c, x, y, r, b in boxes)
        return "".join(f"{c} {' '.join(map(str, (each / (WIDTH, HEIGHT)).ravel()))}\n" for c, each in points)

    _pictures(root, "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt", polygons)
    paths = "path: /content/datasets/pets\ntrain: [images/train]\nval: images/valid\ntest: images\\test\n"
    write(root / "pets.yaml", f"{paths}names: {NAMES}\n")


def roboflow_yolo(root):
    _pictures(root, "{split}/images/{stem}.jpg", "{split}/labels/{stem}.txt")
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(root / "data.yaml", f"{paths}\nnc: 3\nnames: {NAMES}\n\nroboflow:\n  version: 1\n")


def roboflow_darknet(root):
    _pictures(root, "{split}/{stem}.jpg", "{split}/{stem}.txt")
    for split in BOXES:
        write(root / split / "_darknet.labels", "\n".join(NAMES))
    write(root / "README.roboflow.txt", "5 images")


def roboflow_voc(root):
    _pictures(root, "{split}/{stem}.jpg", "{split}/{stem}.xml", voc)


def roboflow_coco(root):
    _pictures(root, "{split}/{stem}.jpg")
    dummy = [{"id": 0, "name": "pets", "supercategory": "none"}]
    for split, pictures in BOXES.items():
        write(root / split / "_annotations.coco.json", coco(pictures, dummy=dummy))


def pascal_voc(root):
    root /= "VOCdevkit/VOC2012"
    _pictures(root, "JPEGImages/{stem}.jpg", "Annotations/{stem}.xml", lambda boxes: voc(boxes, size=(0, 0)))
    write_picture(root / "SegmentationClass/a.png", None)
    for name, stems in {"trainval": [*BOXES["train"], "c d"], "val": ["c d"], "test": ["e"]}.items():
        write(root / f"ImageSets/Main/{name}.txt", "\r\n".join(stems))
    write(root / "ImageSets/Main/train_val.txt", "a -1")


def microsoft_coco(root):
    _pictures(root, "{split}2017/{stem}.jpg")
    for split, pictures in BOXES.items():
        write(root / f"annotations/instances_{split}2017.json", coco(pictures, step=7))
        write(root / f"annotations/person_keypoints_{split}2017.json", coco(dict.fromkeys(pictures, ())))


def cvat_images(root):
    _pictures(root, "images/{split}/{stem}.jpg")
    names = [name.replace("&", "&amp;") for name in NAMES]
    images = "".join(
        f'<image name="{stem}.jpg" subset="{split.title()}" width="{WIDTH}" height="{HEIGHT}"><tag label="day"/>'
        + "".join(f'<box label="{names[c]}" xtl="{x}.00" ytl="{y}" xbr="{r}" ybr="{b}"/>' for c, x, y, r, b in boxes)
        + "</image>"
        for split, stem, boxes in PICTURES
    )
    labels = "".join(f"<label><name>{name}</name></label>" for name in names)
    meta = f"<meta><project><labels>{labels}</labels></project></meta>"
    write(root / "annotations.xml", f'<?xml version="1.0" encoding="utf-8"?><annotations>{meta}{images}</annotations>')


def label_studio_yolo(root):
    _pictures(root, "images/{stem}.jpg", "labels/{stem}.txt")
    write(root / "classes.txt", "\n".join(NAMES))
    write(root / "notes.json", json.dumps({"categories": [{"id": 0, "name": "cat"}], "info": {}}))


def label_studio_coco(root):
    _pictures(root, "images/{stem}.jpg")
    write(root / "result.json", coco(_everything(), "..\\..\\media\\upload\\1\\", first=0))


def _regions(boxes):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    shares = ((c, *np.divide([x, y, r - x, b - y], [WIDTH, HEIGHT] * 2) * 100) for c, x, y, r, b in boxes)
    return [
        (size, {"x": x, "y": y, "width": w, "height": h, "rectanglelabels": [NAMES[c]]}) for c, x, y, w, h in shares
    ]


def label_studio_json(root):
    _pictures(root, "photos/{stem}.jpg")
    tasks = [
        {
            "data": {"image": f"/data/upload/3/0a1b2c3d-{stem.replace(' ', '%20')}.jpg"},
            "annotations": [{"result": [size | {"value": value} for size, value in _regions(boxes)]}],
        }
        for stem, boxes in _everything().items()
    ]
    write(root / "project-3-at-2024.json", json.dumps(tasks))


def label_studio_json_min(root):
    _pictures(root, "photos/{stem}.jpg")
    tasks = [
        {"image": f"/data/local-files/?d=photos/{stem}.jpg", "annotation_id": 7, "annotator": 1}
        | ({"label": [size | value for size, value in _regions(boxes)]} if boxes else {})
        for stem, boxes in _everything().items()
    ]
    write(root / "export.json", json.dumps(tasks))


WITH_SPLITS = [cvat_yolo, cvat_ultralytics, cvat_images, ultralytics_polygons, pascal_voc, microsoft_coco]
WITH_SPLITS += [roboflow_yolo, roboflow_darknet, roboflow_voc, roboflow_coco]
WITHOUT_SPLITS = [label_studio_yolo, label_studio_coco, label_studio_json, label_studio_json_min]


def exported(tool, name="export"):
    tool(Path(name))
    return Path(name)
