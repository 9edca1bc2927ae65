import pytest

from ripeline.firmware_bridge.native.link import NativeLink
from ripeline.firmware_bridge.odometer import MAX_GAP_S, Odometer
from ripeline.firmware_bridge.sim.arm import Behaviour, SimulatedArm
from tests.firmware_bridge.harness.bench import Bench


def test_travel_set_in_the_c_core_reaches_the_host(core):
    bench = Bench(NativeLink(run=7), core)
    bench.run(0.5)
    assert bench.link.odometer.travel_mm(bench.wire.now_s()) is None
    core.set_travel((5, 5, 5))
    bench.run(0.3)
    core.set_travel((1005, -250_000 + 5, 5))
    bench.run(0.3)
    assert bench.link.odometer.travel_mm(bench.wire.now_s()) == (1, -250, 0)


def test_the_simulated_platform_drives_at_its_speed_while_the_arm_picks():
    bench = Bench(NativeLink(run=7), SimulatedArm(Behaviour(drive_mm_per_s=(0, -100, 0))))
    bench.pick((400, 0, 200))
    bench.run(2)
    early, late = (bench.link.odometer.travel_mm(at_s) for at_s in (0.513, 1.513))
    assert late[1] - early[1] == pytest.approx(-100, abs=0.1)


def test_travel_carries_on_across_a_wrap_and_a_reboot():
    odometer = Odometer()
    odometer.add(0.0, 1, (2**31 - 1000, 0, 0))
    odometer.add(0.1, 1, (-(2**31) + 1000, 0, 0))
    odometer.add(0.2, 2, (0, 0, 0))
    odometer.add(0.3, 2, (3000, 0, 0))
    assert odometer.travel_mm(0.3) == pytest.approx((5, 0, 0))


def test_travel_is_not_guessed_across_silence():
    odometer = Odometer()
    for time_s in (0, 0.1, 2, 2.1):
        odometer.add(time_s, 1, (round(time_s * 1e5), 0, 0))
    assert odometer.travel_mm(2.15) == pytest.approx((215, 0, 0))
    assert odometer.travel_mm(1) is None
    assert odometer.travel_mm(2.11 + MAX_GAP_S) is None
