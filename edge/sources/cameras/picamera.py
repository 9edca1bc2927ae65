"""A Raspberry Pi's camera module, through picamera2."""

import concurrent.futures
import time
from collections.abc import Generator
from typing import Any

from ripeline.edge.errors import InputError
from ripeline.edge.sources.cameras.device import SETTLE_S, CameraError, CameraSettings
from ripeline.edge.sources.frame import Frame

_USUAL_WIDTH_PX = 1280


def picamera_frames(number: int, settings: CameraSettings) -> Generator[Frame, None, None]:
    try:
        camera = _library().Picamera2(number)
    except IndexError as error:
        raise CameraError("it is not there; check its ribbon with `rpicam-hello`") from error
    except RuntimeError as error:
        raise CameraError("it is busy; stop the other program that uses it") from error
    try:
        _configure(camera, settings)
        camera.start()
        if settings.lock:
            _lock(camera, settings.timeout_s)
        while True:
            yield _capture(camera, settings.timeout_s)[0]
    except concurrent.futures.TimeoutError as error:
        camera.cancel_all_and_flush()  # or `stop` would queue behind the capture that timed out
        raise CameraError("it sends no pictures; check its ribbon") from error
    except RuntimeError as error:
        raise CameraError(str(error)) from error
    finally:
        camera.stop()
        camera.close()


def _library() -> Any:
    try:
        import picamera2
    except ImportError as error:
        raise InputError(
            "picamera2 is missing. Run `sudo apt install python3-picamera2`, and install ripeline "
            "in a --system-site-packages environment (docs/boards.md)."
        ) from error
    except ValueError as error:  # apt's compiled modules against pip's numpy 2
        raise InputError(
            "pip's numpy hides the one that picamera2 needs. Run: pip uninstall numpy"
        ) from error
    return picamera2


def _configure(camera: Any, settings: CameraSettings) -> None:
    """Left alone, a small picture picks a sensor mode that crops the view and breaks geometry."""
    modes = camera.sensor_modes
    widest = max(mode["crop_limits"][2] for mode in modes)
    whole = sorted((m for m in modes if m["crop_limits"][2] == widest), key=lambda m: m["size"])
    width, height = whole[0]["size"]
    size_px = settings.size_px or (_USUAL_WIDTH_PX, round(_USUAL_WIDTH_PX * height / width / 2) * 2)
    mode = next((mode for mode in whole if mode["size"][0] >= size_px[0]), whole[-1])
    configuration = camera.create_video_configuration(
        main={"format": "BGR888", "size": size_px},  # libcamera's name for bytes in RGB order
        sensor={"output_size": mode["size"], "bit_depth": mode["bit_depth"]},
        controls={"FrameRate": settings.fps} if settings.fps else {},
    )
    camera.configure(configuration)


def _capture(camera: Any, timeout_s: float) -> tuple[Frame, dict[str, Any]]:
    request = camera.capture_request(wait=timeout_s)
    try:
        rgb, metadata = request.make_array("main"), request.get_metadata()
    finally:
        request.release()
    # The stamp marks the end of the first row's exposure.
    time_s = metadata["SensorTimestamp"] / 1e9 - metadata["ExposureTime"] / 2e6
    return Frame(rgb, min(time_s, time.monotonic()), "camera"), metadata


def _lock(camera: Any, timeout_s: float) -> None:
    settled_at_s = time.monotonic() + SETTLE_S
    _, metadata = _capture(camera, timeout_s)
    while time.monotonic() < settled_at_s:
        _, metadata = _capture(camera, timeout_s)
    held = {name: metadata[name] for name in ("ExposureTime", "AnalogueGain", "ColourGains")}
    camera.set_controls(held | {"AwbEnable": False})
