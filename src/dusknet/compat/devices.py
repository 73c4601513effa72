"""The device for a GPU number. Darknet and OpenCV scripts ask for a GPU, and expect the CPU if there is none."""

import importlib.util


def gpu_or_cpu(index: int) -> str:
    if index < 0 or importlib.util.find_spec("torch") is None:
        return "cpu"
    import torch

    return f"cuda:{index}" if index < torch.cuda.device_count() else "cpu"
