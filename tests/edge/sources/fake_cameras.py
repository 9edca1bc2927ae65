"""Stand-ins for camera libraries, behaving as their sources and manuals describe."""

import concurrent.futures
import itertools
import time
from types import SimpleNamespace

import cv2
import numpy as np

_COUNTER = itertools.count()


def red_picture(size_px):
    """RGB, and never twice the same, like a sensor's."""
    rgb = np.full((size_px[1], size_px[0], 3), (200, 30, 30), np.uint8)
    rgb[0, :8, 2] = list(next(_COUNTER).to_bytes(8, "little"))
    time.sleep(0.005)
    return rgb


class VideoCapture:
    """A UVC camera behind OpenCV's V4L2 backend."""

    last = None

    def __init__(self, device, backend):
        VideoCapture.last = self
        self.device, self.released = device, False
        self.properties = {
            cv2.CAP_PROP_FRAME_WIDTH: 640,
            cv2.CAP_PROP_FRAME_HEIGHT: 480,
            cv2.CAP_PROP_EXPOSURE: 156,
        }

    def isOpened(self):
        return True

    def set(self, name, value):
        self.properties[name] = value
        return True

    def get(self, name):
        return self.properties.get(name, -1)

    def read(self):
        size_px = (self.get(cv2.CAP_PROP_FRAME_WIDTH), self.get(cv2.CAP_PROP_FRAME_HEIGHT))
        self.properties[cv2.CAP_PROP_POS_MSEC] = 1000 * (time.monotonic() - 0.05)
        return True, np.ascontiguousarray(red_picture(size_px)[..., ::-1])

    def release(self):
        self.released = True


class Picamera2:
    """A Camera Module 2."""

    last = None
    dead = False
    sensor_modes = (
        {"size": (640, 480), "bit_depth": 10, "crop_limits": (1000, 752, 1280, 960)},
        {"size": (1640, 1232), "bit_depth": 10, "crop_limits": (0, 0, 3280, 2464)},
        {"size": (1920, 1080), "bit_depth": 10, "crop_limits": (680, 692, 1920, 1080)},
        {"size": (3280, 2464), "bit_depth": 10, "crop_limits": (0, 0, 3280, 2464)},
    )

    def __init__(self, camera_num=0):
        if camera_num != 0:
            raise IndexError("list index out of range")
        Picamera2.last = self
        self.controls, self.held, self.queued, self.closed = {}, 0, False, False

    def create_video_configuration(self, main, controls, sensor):
        return {"main": {"format": "XBGR8888", "size": (1280, 720)} | main, "sensor": sensor}

    def configure(self, configuration):
        self.camera_config = configuration

    def start(self):
        pass

    def capture_request(self, wait=None):
        if self.dead:
            assert wait, "it would wait for ever"
            self.queued = True
            raise concurrent.futures.TimeoutError
        assert not self.held, "held requests starve the camera"
        self.held += 1
        main = self.camera_config["main"]
        order = {"BGR888": [0, 1, 2], "RGB888": [2, 1, 0]}[main["format"]]
        metadata = {"SensorTimestamp": time.monotonic_ns(), "ExposureTime": 20_000}
        return SimpleNamespace(
            make_array=lambda name: red_picture(main["size"])[..., order],
            get_metadata=lambda: metadata | {"AnalogueGain": 2.0, "ColourGains": (1.5, 1.7)},
            release=lambda: setattr(self, "held", self.held - 1),
        )

    def set_controls(self, controls):
        self.controls |= controls

    def cancel_all_and_flush(self):
        self.queued = False

    def stop(self):
        assert not self.queued, "it would hang behind the capture that timed out"

    def close(self):
        self.closed = True


def pyrealsense2():
    """A D405, whose depth counts in tenths of a millimetre, looking at a wall 300 mm away."""
    streams, options = {}, {}
    buffer = np.zeros((480, 848, 3), np.uint8)  # the library reuses it

    def wait_for_frames(timeout_ms=5000):
        rgb = red_picture((848, 480))
        buffer[:] = rgb if streams["color"] == "rgb8" else rgb[..., ::-1]
        return SimpleNamespace(
            get_color_frame=lambda: SimpleNamespace(get_data=lambda: buffer),
            get_depth_frame=lambda: SimpleNamespace(
                get_data=lambda: np.full((480, 848), 3000, np.uint16)
            ),
            get_frame_timestamp_domain=lambda: "global_time",
            get_timestamp=lambda: 1000 * (time.time() - 0.05),
        )

    sensor = SimpleNamespace(
        get_depth_scale=lambda: 0.0001, supports=lambda _: True, set_option=options.__setitem__
    )
    device = SimpleNamespace(first_depth_sensor=lambda: sensor, query_sensors=lambda: [sensor])
    return SimpleNamespace(
        options=options,
        stream=SimpleNamespace(color="color", depth="depth"),
        format=SimpleNamespace(rgb8="rgb8", bgr8="bgr8", z16="z16"),
        option=SimpleNamespace(
            enable_auto_exposure="exposure", enable_auto_white_balance="balance"
        ),
        timestamp_domain=SimpleNamespace(hardware_clock="hardware_clock"),
        config=lambda: SimpleNamespace(
            enable_stream=lambda name, w, h, form, fps: streams.update({name: form})
        ),
        align=lambda to: SimpleNamespace(process=lambda frames: frames),
        pipeline=lambda: SimpleNamespace(
            start=lambda config: SimpleNamespace(get_device=lambda: device),
            wait_for_frames=wait_for_frames,
            stop=lambda: None,
        ),
    )
