"""Times what users call, with a real detector: each adapter on one picture, JPEG files, and a video.

python benchmarks/pipelines.py WEIGHTS [VIDEO]

The cfg and the names lie beside WEIGHTS. It needs OpenCV 4.
"""

import contextlib
import io
import itertools
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

import dusknet
from dusknet.compat import darknet, dnn

from timing import SHARED, machine, ms, print_table, seconds_for, take_turns

THRESHOLD, NMS = 0.25, 0.45
PICTURES = SHARED / "data/coco80/images"


def detection_model(module, cfg, weights, size):
    model = module.DetectionModel(module.readNet(str(cfg), str(weights)))
    model.setInputParams(scale=1 / 255, size=size, swapRB=True)
    return model


def adapters(cfg, weights, folder):
    model = dusknet.load(cfg, weights)
    rgb = np.array(model.read(min(PICTURES.glob("*.jpg"))))
    bgr, (height, width, _) = rgb[..., ::-1].copy(), rgb.shape
    (folder / "net.data").write_text(f"classes={len(model.names)}\nnames={weights.with_suffix('.names')}\n")
    with contextlib.redirect_stdout(io.StringIO()):
        network, names, _ = darknet.load_network(str(cfg), str(folder / "net.data"), str(weights))
    image, data = darknet.make_image(width, height, 3), rgb.tobytes()
    ours, theirs = (detection_model(module, cfg, weights, model.size) for module in (dnn, cv2.dnn))
    net = dnn.readNet(cfg, weights)

    def through_darknet():
        darknet.copy_image_from_bytes(image, data)
        return darknet.detect_image(network, names, image, THRESHOLD)

    def through_net():
        net.setInput(dnn.blobFromImage(bgr, 1 / 255, model.size, swapRB=True))
        return net.forward(net.getUnconnectedOutLayersNames())

    assert abs(float(through_darknet()[-1][1]) - 100 * model.detect(rgb, THRESHOLD).confidence[0]) < 0.01
    assert np.array_equal(ours.detect(bgr, THRESHOLD, NMS)[0], theirs.detect(bgr, THRESHOLD, NMS)[0])
    return take_turns(
        {
            "`Model.detect`": lambda: model.detect(rgb, THRESHOLD),
            "`darknet.detect_image`": through_darknet,
            "`dnn.DetectionModel`": lambda: ours.detect(bgr, THRESHOLD, NMS),
            "`dnn.Net`": through_net,
            "OpenCV 4's `DetectionModel`": lambda: theirs.detect(bgr, THRESHOLD, NMS),
        }
    )


OPENCV_SCRIPT = """
import glob, json, sys, cv2
model = cv2.dnn.DetectionModel(cv2.dnn.readNet(*sys.argv[1:3]))
model.setInputParams(scale=1 / 255, size=(int(sys.argv[3]), int(sys.argv[4])), swapRB=True)
found = [model.detect(cv2.imread(path), 0.25, 0.45) for path in sorted(glob.glob(sys.argv[5] + "/*.jpg"))]
json.dump([[list(map(int, box)) for box in boxes] for _, _, boxes in found], sys.stdout)
"""


def phone_photos(folder, count=24):
    """Enlarged to 12 megapixels. Every other one is stored on its side, as phones do."""
    paths = [folder / f"photo-{index}.jpg" for index in range(count)]
    for index, (source, path) in enumerate(zip(sorted(PICTURES.glob("*.jpg")), paths, strict=False)):
        picture, tags = Image.open(source).rotate(90 * (index % 2), expand=True), Image.Exif()
        tags[ExifTags.Base.Orientation] = 6 if index % 2 else 1
        picture.resize((4032, 3024)).save(path, quality=95, exif=tags)
    return paths


def files(cfg, weights, paths):
    model = dusknet.load(cfg, weights)
    theirs = detection_model(cv2.dnn, cfg, weights, model.size)
    runs = {
        "OpenCV 4's `imread` and `DetectionModel`": lambda: [
            theirs.detect(cv2.imread(p), THRESHOLD, NMS)[0] for p in paths
        ],
        "`Model.detect`": lambda: [model.detect(path) for path in paths],
        "`Model.stream`": lambda: [frame.detections for frame in model.stream(paths)],
    }
    counts = [sum(map(len, run())) for run in runs.values()]
    assert max(counts) < 1.1 * min(counts)  # OpenCV resizes in another way
    return {name: time / len(paths) for name, time in take_turns(runs, rounds=3).items()}


def processes(cfg, weights, folder, copies=5):
    (folder := folder / "pictures").mkdir()
    for copy, path in itertools.product(range(copies), PICTURES.glob("*.jpg")):
        shutil.copyfile(path, folder / f"{copy}-{path.name}")
    size = map(str, dusknet.load(cfg, weights).size)
    commands = {
        "The same OpenCV 4 script": ["-c", OPENCV_SCRIPT, cfg, weights, *size, folder],
        "`dusknet detect --json`": ["-m", "dusknet", "detect", folder, "--weights", weights, "--json", "-"],
    }
    runs = {
        name: partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)
        for name, words in commands.items()
    }
    return {name: time / len(list(folder.iterdir())) for name, time in take_turns(runs, rounds=1).items()}


def usual_opencv_loop(cfg, weights, size, video, out):
    model, capture = detection_model(cv2.dnn, cfg, weights, size), cv2.VideoCapture(str(video))
    extent = [int(capture.get(side)) for side in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)]
    writer = cv2.VideoWriter(str(out), cv2.VideoWriter_fourcc(*"mp4v"), capture.get(cv2.CAP_PROP_FPS), extent)
    while (frame := capture.read()[1]) is not None:
        for class_id, score, box in zip(*model.detect(frame, THRESHOLD, NMS), strict=True):
            cv2.rectangle(frame, box, (0, 255, 0), 2)
            cv2.putText(frame, f"{class_id} {score:.0%}", box[:2], cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 255, 0))
        writer.write(frame)
    writer.release()


def videos(cfg, weights, video, folder):
    size = dusknet.load(cfg, weights).size
    command = [sys.executable, "-m", "dusknet", "detect", video, "--weights", weights, "--out", folder]
    runs = {
        "`dusknet detect`, whole process": lambda: subprocess.run(command, check=True, capture_output=True),
        "OpenCV 4's usual loop": lambda: usual_opencv_loop(cfg, weights, size, video, folder / "opencv.mp4"),
    }
    rounds = [{name: seconds_for(run) for name, run in runs.items()} for _ in range(2)]
    files = (video, folder / "opencv.mp4", folder / f"{video.stem}.mp4")
    (frames,) = {cv2.VideoCapture(str(file)).get(cv2.CAP_PROP_FRAME_COUNT) for file in files}
    return {name: 1e3 * min(times[name] for times in rounds) / frames for name in runs}


def main(weights, video=SHARED / "data/video/car-detection.mp4"):
    weights, cfg = Path(weights).resolve(), Path(weights).with_suffix(".cfg")
    with tempfile.TemporaryDirectory() as name:
        tables = {
            "A picture": adapters(cfg, weights, Path(name)),
            "A JPEG file": files(cfg, weights, sorted(PICTURES.glob("*.jpg"))),
            "A 12-megapixel JPEG file": files(cfg, weights, phone_photos(Path(name))),
            "A JPEG file, as a whole process": processes(cfg, weights, Path(name)),
            "A frame": videos(cfg, weights, Path(video), Path(name)),
        }
    print(f"\n{machine(cv2.getNumThreads())}; {weights.stem}")
    for title, times in tables.items():
        first = next(iter(times.values()))
        print()
        print_table([title, "ms", "Ratio"], [[name, ms(time), f"{time / first:.2f}"] for name, time in times.items()])


if __name__ == "__main__":
    main(*sys.argv[1:])
