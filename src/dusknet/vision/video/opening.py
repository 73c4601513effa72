"""Opening a file, an address or a camera with the options that FFmpeg needs for it."""

import re
import sys
from typing import Any

import av

from dusknet.errors import DusknetError
from dusknet.vision.sources import Video

_SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "rtp", "udp", "tcp", "srt")
_SECONDS_OF_SILENCE = 5
"""A connection that sends nothing for this long is lost."""
_SECONDS_TO_OPEN = 20
_SECONDS_BETWEEN_SEGMENTS = 60
"""HLS waits for its next segment between connections, which is no sign of a lost one."""
_MAC_FRAME_RATES = ("30", "25", "60", "15", "10", "5")
"""AVFoundation refuses a rate that the camera lacks, and FFmpeg's default of 29.97 is one."""


def open_video(video: Video, format: str | None = None) -> Any:
    """The source's container, by the first way of opening it that works. Without `format`, FFmpeg finds that out."""
    reasons = []
    for keywords in _ways_to_open(video):
        keywords["format"] = format or keywords.get("format")
        try:
            return av.open(**keywords)
        except (av.FFmpegError, OSError, UnicodeError) as error:
            reasons.append(reason_for(error))
            if isinstance(video.source, str) and not isinstance(error, av.InvalidDataError):
                break
    raise DusknetError(f"{video}: cannot read it: {reasons[0]}")


def reason_for(error: Exception) -> str:
    """What went wrong. PyAV's exceptions hold the whole address, so none is shown, or kept as another's context."""
    if isinstance(error, av.InvalidDataError):
        return "it is no picture or video, or it is damaged"
    if isinstance(error, av.ExitError):
        return "it does not answer"
    return getattr(error, "strerror", None) or type(error).__name__


def _ways_to_open(video: Video) -> list[dict[str, Any]]:
    if isinstance(video.source, int):
        return _ways_to_open_camera(video.source)
    if not isinstance(video.source, str):
        return [{"file": str(video.source.absolute())}]  # in a relative name, a colon would mark a protocol
    parts = re.fullmatch(r"([a-zA-Z]+)(://.+)", video.source)
    if not parts or (scheme := parts[1].lower()) not in _SCHEMES:
        schemes = ", ".join(_SCHEMES)
        raise DusknetError(f"{video}: this is no file; write an address like rtsp://host/path, with one of {schemes}")
    silence = str(_SECONDS_OF_SILENCE * 1_000_000)
    way = {"file": scheme + parts[2], "timeout": (_SECONDS_TO_OPEN, _SECONDS_OF_SILENCE)}
    if scheme.startswith("rtsp"):
        return [way | {"options": {"rtsp_flags": "prefer_tcp", "timeout": silence}}]
    if not scheme.startswith("http"):
        return [way]
    # An empty fragment hides the suffix, by which FFmpeg would take the stream /video.jpg for one picture.
    way["file"] = f"{way['file']}#"
    way |= {"timeout": (_SECONDS_TO_OPEN, _SECONDS_BETWEEN_SEGMENTS), "options": {"rw_timeout": silence}}
    return [way, way | {"format": "hls"}]  # FFmpeg knows a playlist only by its suffix or its MIME type


def _ways_to_open_camera(number: int) -> list[dict[str, Any]]:
    if sys.platform == "darwin":
        way = {"file": f"{number}:none", "format": "avfoundation"}
        return [way | {"options": {"framerate": rate}} for rate in _MAC_FRAME_RATES]
    if sys.platform == "win32":
        cameras = [device for device in av.enumerate_input_devices("dshow") if "video" in device.media_types]
        if number not in range(len(cameras)):
            known = ", ".join(f"{index} is {camera.description}" for index, camera in enumerate(cameras))
            raise DusknetError(f"camera {number}: there is no such camera; {known or 'none is connected'}")
        return [{"file": f"video={cameras[number].name}", "format": "dshow"}]
    return [{"file": f"/dev/video{number}", "format": "v4l2"}]
