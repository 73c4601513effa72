"""Checks that exported files give `detect`'s boxes in other runtimes, on the pictures of coco80.

pip install openvino 'opencv-python-headless>=5' ncnn pnnx; npm install --prefix WEB onnxruntime-web
python benchmarks/exports.py [--web WEB] [--frigate CHECKOUT] [--pictures N] YOLOV4_TINY_WEIGHTS
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import dusknet
from dusknet.inference.postprocess import Candidates
from dusknet.layers.decoder import Rows
from dusknet.vision.boxes import corners

from timing import SHARED, print_table

FORMS = {
    "heads": {},
    "yolo": {"layout": "yolo"},
    "nms": {"layout": "nms"},
    "yolo, half": {"layout": "yolo", "half": True},
    "yolo, int8": {"layout": "yolo", "int8": SHARED / "data/coco80/coco80.data"},
}
TOLERANCES = {"yolo, half": (2, 0.03), "yolo, int8": (16, 0.15)}
EXACT = (0.05, 0.001)
"""How far a box may be from `detect`'s, in pixels of the input and in score."""

_WEB = """
const ort = require("onnxruntime-web"), fs = require("fs");
const [file, shape, count] = process.argv.slice(1).map(JSON.parse), size = shape.reduce((a, b) => a * b);
const batch = new Float32Array(new Uint8Array(fs.readFileSync(file + ".in")).buffer);
const out = fs.openSync(file + ".out", "w");
ort.env.wasm.numThreads = 1;
ort.InferenceSession.create(fs.readFileSync(file)).then(async session => {
  for (let i = 0; i < count; i++) {
    const x = new ort.Tensor(batch.slice(i * size, (i + 1) * size), shape);
    const results = await session.run({[session.inputNames[0]]: x});
    for (const name of session.outputNames) fs.writeSync(out, results[name].data);
  }
});
"""


def onnx_runtime(path, inputs, _):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return [session.run(None, {session.get_inputs()[0].name: x}) for x in inputs]


def openvino(path, inputs, _):
    import openvino

    network = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return [list(network(x).values()) for x in inputs]


def opencv(path, inputs, _):
    import cv2

    net, names = cv2.dnn.readNet(str(path)), list(output_shapes(path))
    return [net.setInput(x) or [y.copy() for y in net.forward(names)] for x in inputs]


def ncnn(path, inputs, _):
    import ncnn
    import pnnx

    subprocess.run([pnnx.EXEC_PATH, path.name, "fp16=0"], cwd=path.parent, capture_output=True, check=True)
    net, shapes, results = ncnn.Net(), output_shapes(path).values(), []
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_fp16_packed = False
    if net.load_param(str(path.with_suffix(".ncnn.param"))) or net.load_model(str(path.with_suffix(".ncnn.bin"))):
        raise RuntimeError("ncnn lacks a layer")
    for x in inputs:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(x[0]).clone())
        results.append([np.array(extractor.extract(f"out{i}")[1]).reshape(shape) for i, shape in enumerate(shapes)])
    return results


def web(path, inputs, arguments):
    """onnxruntime-web's WebAssembly build, under Node.js."""
    if not arguments.web:
        raise ModuleNotFoundError
    np.stack(inputs).tofile(f"{path}.in")
    words = map(json.dumps, (str(path), inputs[0].shape, len(inputs)))
    subprocess.run(["node", "-e", _WEB, *words], cwd=arguments.web, capture_output=True, check=True)
    with Path(f"{path}.out").open("rb") as file:
        shapes = output_shapes(path).values()
        return [[np.fromfile(file, np.float32, np.prod(shape)).reshape(shape) for shape in shapes] for _ in inputs]


RUNTIMES = {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino, "OpenCV": opencv, "ncnn": ncnn, "onnxruntime-web": web}


def output_shapes(path):
    return {y.name: [size.dim_value for size in y.type.tensor_type.shape.dim] for y in onnx.load(path).graph.output}


def boxes_of(form, outputs, model):
    """One picture's outputs as rows of left, top, right, bottom, score and class."""
    if form == "nms":
        return outputs[0][0][outputs[0][0, :, 4] > 0]
    extent = np.array(model.size * 2, np.float32)
    if form == "heads":
        boxes, scores = (np.concatenate(outputs[start::2], 1)[0] for start in (0, 1))
    else:
        boxes, scores = outputs[0][0, :4].T / extent, outputs[0][0, 4:].T
    found = Candidates.among(Rows(boxes, None, scores), 0.25).after_nms(0.45, model.heads.nms_exponent)
    return np.column_stack([corners(found.boxes) * extent, found.scores, found.classes])


def detected(model, picture, **options):
    found = model.detect(picture, clip=False, **options)
    return np.column_stack([found.xyxy, found.confidence, found.class_id])


def matched(got, wanted, tolerance=EXACT):
    """How many of the wanted boxes are among those that were got, over all pictures."""
    allowed = [*[tolerance[0]] * 4, tolerance[1], 0]
    return sum((np.abs(a[:, None] - b) <= allowed).all(2).any(0).sum() for a, b in zip(got, wanted, strict=True))


def verdict(runtime, form, path, model, inputs, wanted, arguments):
    try:
        got = [boxes_of(form, outputs, model) for outputs in runtime(path, inputs, arguments)]
    except ModuleNotFoundError:
        return "not installed"
    except Exception as error:
        print(f"{path.name} in {runtime.__name__}: {error}", file=sys.stderr)
        return "fails"
    return f"{matched(got, wanted, TOLERANCES.get(form, EXACT))} of {sum(map(len, got))}"


def frigate(checkout, path, model, pictures, inputs):
    """Frigate takes each row's best class above 0.4, and has an NMS of its own."""
    sys.path.insert(0, str(checkout))
    from frigate.util.model import post_process_yolo

    tables = (post_process_yolo(outputs, *model.size) for outputs in onnx_runtime(path, inputs, None))
    got = [table[table[:, 1] > 0][:, [3, 2, 5, 4, 1, 0]] * [*model.size, *model.size, 1, 1] for table in tables]
    unsuppressed, wanted = ([detected(model, p, threshold=0.4, nms=nms) for p in pictures] for nms in (0, 0.45))
    return (
        f"Frigate gives {sum(map(len, got))} boxes: {matched(unsuppressed, got)} are among detect's before NMS, "
        f"and {matched(wanted, got)} among the {sum(map(len, wanted))} after it"
    )


def models(weights, folder):
    """No stock cfg with new_coords has small weights at hand, so yolov4-tiny's heads are given that rule."""
    cfg, names, changed = SHARED / "cfg/yolov4-tiny.cfg", SHARED / "cfg/coco.names", folder / "new_coords.cfg"
    text = cfg.read_text().replace("activation=linear", "activation=logistic")
    changed.write_text(text.replace("[yolo]", "[yolo]\nnew_coords=1"))
    yield dusknet.load(cfg, weights, names)
    yield dusknet.load(SHARED / "models/yolo-fastest-1.1.weights")
    yield dusknet.load(changed, weights, names)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", type=Path, help="yolov4-tiny.weights")
    parser.add_argument("--web", type=Path, help="a folder in which npm has installed onnxruntime-web")
    parser.add_argument("--frigate", type=Path, help="a checkout of Frigate")
    parser.add_argument("--pictures", type=int, default=20)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    arguments = parser.parse_args()
    files = sorted((SHARED / "data/coco80/images").glob("*.jpg"))[: arguments.pictures]
    with tempfile.TemporaryDirectory() as name:
        for model in models(arguments.weights, Path(name)):
            pictures = [np.asarray(Image.open(file).convert("RGB").resize(model.size)) for file in files]
            inputs = [np.ascontiguousarray(p.transpose(2, 0, 1)[None], np.float32) / 255 for p in pictures]
            wanted, rows = [detected(model, picture) for picture in pictures], []
            print(f"\n{model}: detect finds {sum(map(len, wanted))} boxes. Of each runtime's, these are detect's:")
            for number, form in enumerate(arguments.forms):
                path, _, before, after = model.export(Path(name, f"form{number}.onnx"), batch=1, **FORMS[form])
                if after:
                    print(f"mAP50 is {before.map50:.4f} in float32 and {after.map50:.4f} in int8")
                rows.append(
                    [form, *(verdict(r, form, path, model, inputs, wanted, arguments) for r in RUNTIMES.values())]
                )
                if arguments.frigate and form == "yolo":
                    print(frigate(arguments.frigate, path, model, pictures, inputs))
            print_table(["Form", *RUNTIMES], rows)


if __name__ == "__main__":
    main()
