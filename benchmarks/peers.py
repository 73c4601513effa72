"""The other CPU engines, each set up at its best in float32. A peer takes a Job and gives a function to time."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dusknet


class Job(NamedTuple):
    cfg: Path
    weights: Path
    onnx: Path
    """Static shapes, and only up to the heads' inputs: the peers are spared the heads."""
    layers: list[int]
    x: np.ndarray
    threads: int


def openvino(job, precision="f32"):
    import openvino as ov

    if precision == "bf16" and "BF16" not in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return None
    hints = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": job.threads, "PERFORMANCE_HINT": "LATENCY"}
    request = ov.Core().compile_model(job.onnx, "CPU", hints).create_infer_request()
    return lambda: list(request.infer({0: job.x}, share_inputs=True, share_outputs=True).values())


def onnxruntime(job):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = job.threads
    session = ort.InferenceSession(job.onnx, options)
    return lambda: session.run(None, {"input": job.x})


def ncnn(job):
    import ncnn
    import pnnx

    subprocess.run([pnnx.EXEC_PATH, job.onnx.name, "fp16=0"], cwd=job.onnx.parent, capture_output=True, check=True)
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = job.threads, False, False
    net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_fp16_packed = False
    if net.load_param(str(job.onnx.with_suffix(".ncnn.param"))):
        raise RuntimeError("it lacks a layer")
    net.load_model(str(job.onnx.with_suffix(".ncnn.bin")))

    def one(sample):
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(sample))
        return [np.array(extractor.extract(f"out{i}")[1]) for i in range(len(job.layers))]

    return lambda: list(zip(*map(one, job.x), strict=True))


def mnn(job):
    import MNN

    path = str(job.onnx.with_suffix(".mnn"))
    words = ["mnnconvert", "-f", "ONNX", "--modelFile", str(job.onnx), "--MNNModel", path, "--bizCode", "x"]
    convert = f"import _tools; _tools.mnnconvert({words})"
    subprocess.run([sys.executable, "-c", convert], capture_output=True, check=True, cwd=job.onnx.parent)
    net = MNN.Interpreter(path)
    session = net.createSession({"numThread": job.threads, "backend": "CPU", "precision": "high"})

    def planar(array):
        return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)

    given, outputs = planar(job.x), [net.getSessionOutput(session, f"layer_{index}") for index in job.layers]
    copies = [planar(np.zeros(output.getShape(), np.float32)) for output in outputs]

    def run():
        net.getSessionInput(session).copyFrom(given)
        net.runSession(session)
        for output, copy in zip(outputs, copies, strict=True):
            output.copyToHostTensor(copy)
        return [copy.getNumpyData() for copy in copies]

    return run


def opencv(job):
    import cv2

    cv2.setNumThreads(job.threads)
    net = cv2.dnn.readNet(str(job.onnx))

    def run():
        net.setInput(job.x)
        return net.forward([f"layer_{index}" for index in job.layers])

    return run


def pytorch(job):
    """Eager, with batch norm folded and channels last."""
    import torch  # noqa: F401

    model = dusknet.load(job.cfg, job.weights, size=job.x.shape[:1:-1], engine="torch", threads=job.threads)
    return lambda: model.forward(job.x, job.layers)


PEERS = {
    "OpenVINO": openvino,
    "ONNX Runtime": onnxruntime,
    "ncnn": ncnn,
    "MNN": mnn,
    "OpenCV": opencv,
    "PyTorch": pytorch,
}
