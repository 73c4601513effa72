"""Writing a video that plays up to its last second, even if it is never closed."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from dusknet.errors import DusknetError
from dusknet.vision.sources import UNSPECIFIED, Moment

_TICK = Fraction(1, 90_000)
_BT709, _BT601 = 1, 6
_HD_MATRICES = {_BT709, 7, 9}


class VideoWriter:
    """H.264, or VP9 in WebM, in the container that the suffix names. Each frame keeps its source's time."""

    def __init__(self, path: Path, first: Moment, size: tuple[int, int]) -> None:
        tuning = {"preset": "ultrafast", "crf": "23"} | ({"tune": "zerolatency"} if first.live else {})
        codec, self._rate = "libx264", first.rate
        if path.suffix.lower() == ".webm":
            codec, tuning = "libvpx-vp9", {"crf": "30", "deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0"}
        try:
            container: Any = av.open(str(path.absolute()), "w")
            self._container, self._stream = container, container.add_stream(codec, first.rate, tuning)
        except ValueError as error:
            raise DusknetError(f"a video's name must end in .mp4, .mkv or .avi, not in '{path.suffix}'") from error
        self._container.container_options.update(_flushing(self._container.format.name, first.live))
        encoder, display = self._stream.codec_context, first.display
        encoder.width, encoder.height = (side + side % 2 for side in size)  # colour is stored for pairs of pixels
        self._tick = 1 / first.rate if path.suffix.lower() == ".avi" else _TICK  # AVI's frames are evenly spaced
        self._stream.time_base = encoder.time_base = self._tick
        encoder.sample_aspect_ratio = display.pixel_aspect
        # An untagged source was decoded as BT.601. Encoded so and left untagged, it looks the same in any player.
        self._matrix, tag = (
            (Colorspace.ITU709, _BT709) if display.matrix in _HD_MATRICES else (Colorspace.ITU601, _BT601)
        )
        encoder.colorspace = UNSPECIFIED if display.matrix == UNSPECIFIED else tag
        encoder.color_primaries, encoder.color_trc = display.primaries, display.transfer
        encoder.color_range = ColorRange.MPEG
        self._last_pts = -1

    def write(self, picture: Image.Image, moment: Moment) -> None:
        encoder = self._stream.codec_context
        frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24").reformat(
            encoder.width, encoder.height, "yuv420p", dst_colorspace=self._matrix, dst_color_range=ColorRange.MPEG
        )
        self._last_pts = max(self._last_pts + 1, round(moment.time / self._tick))
        frame.pts, frame.time_base = self._last_pts, self._tick
        self._mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._mux(self._stream.encode())

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = round(1 / self._rate / packet.time_base)  # or the last frame would have none
            self._container.mux(packet)


def _flushing(format: str, live: bool) -> dict[str, str]:
    """FFmpeg's options that put each second on the disk in a form that plays."""
    options = {"flush_packets": "1"}
    if format in ("matroska", "webm"):
        return options | {"cluster_time_limit": "1000"}
    if format in ("mp4", "mov", "ipod", "3gp"):
        # A hybrid file is fragmented until it is closed. A recording stays so: closing it may find the disk full.
        flags = "empty_moov+default_base_moof" if live else "hybrid_fragmented+delay_moov"
        return options | {"movflags": flags, "frag_duration": "1000000"}
    return options
