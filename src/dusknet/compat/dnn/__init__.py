"""OpenCV 4's cv2.dnn, as far as Darknet models use it. Only `install` needs OpenCV."""

import importlib

from dusknet.compat.dnn.blobs import blobFromImage, blobFromImages
from dusknet.compat.dnn.layers import Layer
from dusknet.compat.dnn.models import ClassificationModel, DetectionModel, Model
from dusknet.compat.dnn.net import Net
from dusknet.compat.dnn.nms import NMSBoxes, NMSBoxesBatched
from dusknet.compat.dnn.proxies import patch
from dusknet.compat.dnn.reading import readNet, readNetFromDarknet

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "Layer",
    "Model",
    "NMSBoxes",
    "NMSBoxesBatched",
    "Net",
    "blobFromImage",
    "blobFromImages",
    "install",
    "readNet",
    "readNetFromDarknet",
]

DNN_BACKEND_DEFAULT, DNN_BACKEND_HALIDE, DNN_BACKEND_INFERENCE_ENGINE, DNN_BACKEND_OPENCV = range(4)
DNN_BACKEND_VKCOM, DNN_BACKEND_CUDA = 4, 5
DNN_TARGET_CPU, DNN_TARGET_OPENCL, DNN_TARGET_OPENCL_FP16, DNN_TARGET_MYRIAD, DNN_TARGET_VULKAN = range(5)
DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16 = 6, 7


def install() -> None:
    """Has cv2.dnn run Darknet's files on dusknet. Other formats, and calls that dusknet lacks, stay OpenCV's."""
    cv2 = importlib.import_module("cv2")
    patch(cv2)
    for name, value in globals().items():
        if name.startswith("DNN_") and not hasattr(cv2.dnn, name):
            setattr(cv2.dnn, name, value)
