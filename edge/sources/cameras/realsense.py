"""An Intel RealSense camera: colour, with depth aligned to it."""

import contextlib
import time
from collections.abc import Generator
from typing import Any

import numpy as np

from ripeline.edge.errors import InputError
from ripeline.edge.sources.cameras.device import SETTLE_S, CameraError, CameraSettings
from ripeline.edge.sources.frame import Frame

_USUAL_SIZE_PX = (848, 480)
_USUAL_FPS = 30


def realsense_frames(settings: CameraSettings) -> Generator[Frame, None, None]:
    try:
        import pyrealsense2 as rs
    except ImportError as error:
        raise InputError("A RealSense needs its library. Run: pip install pyrealsense2") from error
    size_px, fps = settings.size_px or _USUAL_SIZE_PX, round(settings.fps or _USUAL_FPS)
    config, pipeline = rs.config(), rs.pipeline()
    config.enable_stream(rs.stream.color, *size_px, rs.format.rgb8, fps)
    config.enable_stream(rs.stream.depth, *_USUAL_SIZE_PX, rs.format.z16, fps)
    align = rs.align(rs.stream.color)
    try:
        device = pipeline.start(config).get_device()
    except RuntimeError as error:
        raise CameraError(f"{error}; check that it is on a USB 3 port") from error
    try:
        # Not always 1: a D405 counts in tenths of a millimetre.
        mm_per_count = np.float32(1000 * device.first_depth_sensor().get_depth_scale())
        if settings.lock:
            _lock(rs, device, pipeline)
        while True:
            captured = pipeline.wait_for_frames(round(1000 * settings.timeout_s))
            time_s = time.monotonic() - _age_s(rs, captured)
            aligned = align.process(captured)
            colour, depth = aligned.get_color_frame(), aligned.get_depth_frame()
            if colour and depth:
                # Copies, because the library takes its buffers back.
                rgb = np.array(colour.get_data())
                yield Frame(rgb, time_s, "camera", np.asarray(depth.get_data()) * mm_per_count)
    except RuntimeError as error:
        raise CameraError(f"{error}; check its cable") from error
    finally:
        with contextlib.suppress(RuntimeError):  # an unplugged camera has stopped already
            pipeline.stop()


def _age_s(rs: Any, frames: Any) -> float:
    if frames.get_frame_timestamp_domain() == rs.timestamp_domain.hardware_clock:
        return 0.0  # the camera's own clock says nothing about ours
    return max(time.time() - frames.get_timestamp() / 1000, 0.0)


def _lock(rs: Any, device: Any, pipeline: Any) -> None:
    # Only the sensor that makes the colour picture has a white balance.
    sensors = [s for s in device.query_sensors() if s.supports(rs.option.enable_auto_white_balance)]
    for automatic in (1, 0):
        for sensor in sensors:
            sensor.set_option(rs.option.enable_auto_exposure, automatic)
            sensor.set_option(rs.option.enable_auto_white_balance, automatic)
        settled_at_s = time.monotonic() + SETTLE_S * automatic
        while time.monotonic() < settled_at_s:
            pipeline.wait_for_frames()
