import json
import os
import socket

import pytest
from PIL import Image

from tests.made_up import foliage, scattered_fruit, with_fruit


@pytest.fixture
def terminal():
    """A pseudo-terminal's name, and a function that returns the lines heard on its other end."""
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    yield os.ttyname(theirs), lambda: os.read(ours, 2**16).decode().splitlines()
    os.close(ours)
    os.close(theirs)


def test_each_ripe_fruit_is_heard_once_on_the_port(
    ripeline, orchard_video, blob_detector, colour_classifier, terminal
):
    port, heard = terminal
    models = ("--detector", blob_detector, "--classifier", colour_classifier)
    done = ripeline(
        "run",
        "--source",
        orchard_video,
        *models,
        "--pick",
        "Ripe",
        "--arm",
        f"text:{port}",
        "--json",
    )
    result = json.loads(done.stdout)
    assert (result["frames"], result["fruit"]) == (24, {"ripe": 8, "unripe": 8})
    assert result["picks"] == {"done": 8, "failed": 0, "refused": 0, "unknown": 0}
    lines = [line.split() for line in heard()]
    assert {(line[0], *line[-2:]) for line in lines} == {("PICK", "px", "ripe")}
    assert len({line[1] for line in lines}) == len(lines) == 8


def test_unrelated_photos_are_each_judged_alone(ripeline, tmp_path, blob_detector):
    for name in ("a.png", "b.png"):
        Image.fromarray(with_fruit(foliage(200, 200), scattered_fruit(200, 200, 4))).save(
            tmp_path / name
        )
    options = (
        "--source",
        tmp_path,
        "--detector",
        blob_detector,
        "--pick",
        "ripe",
        "--arm",
        "sim",
        "--json",
    )
    apart = json.loads(ripeline("run", *options).stdout)
    together = json.loads(ripeline("run", *options, "--sequence").stdout)
    assert (apart["fruit"]["ripe"], apart["picks"]["done"]) == (4, 4)
    assert (together["fruit"]["ripe"], together["picks"]["done"]) == (2, 0)


def test_an_unknown_pick_class_lists_the_known_ones(ripeline, orchard_video, blob_detector):
    done = ripeline(
        "run", "--source", orchard_video, "--detector", blob_detector, "--pick", "red", status=2
    )
    assert "ripe, unripe" in done.stderr


def test_systemd_hears_of_the_frames(ripeline, tmp_path, orchard_video, blob_detector):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0ripeline-test-{os.getpid()}")
        environment = os.environ | {"NOTIFY_SOCKET": f"@ripeline-test-{os.getpid()}"}
        ripeline("run", "--source", orchard_video, "--detector", blob_detector, env=environment)
        assert systemd.recv(100, socket.MSG_DONTWAIT).split() == [b"READY=1", b"WATCHDOG=1"]
