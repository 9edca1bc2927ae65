import pytest

from ripeline.simulate.calibration_photos import write_calibration_photos


@pytest.fixture(scope="session")
def calibration_photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boards")
    write_calibration_photos(folder, seed=1)
    return folder
