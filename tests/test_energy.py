"""The energy meter on a fake GPU, whose clock moves only when it works or is waited for."""

import itertools
import queue
from types import SimpleNamespace

import pynvml
import pytest

from workbench.data.records import Stop
from workbench.measure import energy
from workbench.measure.threads import Observer

IDLE_W, BUSY_W, CALL_S = 100, 400, 0.001


class FakeGpu:
    """Its counter moves every `tick_ms`. The meter's thread is woken once in each millisecond, and is waited for."""

    def __init__(self):
        self.tick_ms, self.lag_ms, self.ripple_w = 100, 0, 0
        self.now_ms, self.used_mj, self.counter_mj = 0, [0.0], 0
        self.to_meter, self.from_meter, self.is_watched = queue.SimpleQueue(), queue.SimpleQueue(), False

    def run(self, seconds, power_w):
        for _ in range(round(seconds * 1000)):
            ripple_w = self.ripple_w if self.now_ms // self.tick_ms % 2 else -self.ripple_w
            self.used_mj.append(self.used_mj[-1] + power_w + ripple_w)
            self.now_ms += 1
            if self.now_ms % self.tick_ms == 0:
                self.counter_mj = round(self.used_mj[max(self.now_ms - self.lag_ms, 0)])
            if self.is_watched:
                self.to_meter.put(False)
                self.from_meter.get(timeout=60)

    def power_mw(self, _):
        """The mean of the last second as of the last tick, with idle power before the start."""
        end_ms = max(self.now_ms - self.now_ms % self.tick_ms - self.lag_ms, 0)
        return round(self.used_mj[end_ms] - self.used_mj[max(end_ms - 1000, 0)] + IDLE_W * max(1000 - end_ms, 0))

    def observer(self, target, daemon):
        gpu = self

        class Started(Observer):
            def start(self):
                super().start()
                gpu.is_watched = gpu.from_meter.get(timeout=60)

        return Started(target=target, daemon=daemon)

    def wait(self, _):
        """This and `set` stand for the event that ends the meter's thread."""
        self.from_meter.put(True)
        return self.to_meter.get(timeout=60)

    def set(self):
        self.is_watched = False
        self.to_meter.put(True)


@pytest.fixture
def gpu(monkeypatch):
    fake, done = FakeGpu(), SimpleNamespace(synchronize=lambda: None, query=lambda: True)
    stream = SimpleNamespace(record_event=lambda: done)
    cuda = SimpleNamespace(synchronize=lambda: None, current_stream=lambda: stream, Event=object)
    clock = SimpleNamespace(perf_counter=lambda: fake.now_ms / 1000, sleep=lambda seconds: fake.run(seconds, IDLE_W))
    monkeypatch.setattr(energy, "time", clock)
    monkeypatch.setattr(energy, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(energy, "threading", SimpleNamespace(Event=lambda: fake))
    monkeypatch.setattr(energy, "Observer", fake.observer)
    monkeypatch.setattr(energy.interference, "handle", lambda: "gpu")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", lambda _: fake.counter_mj)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", fake.power_mw)
    return fake


def measured(gpu, budget_s=1.5):
    return energy.measure(lambda: gpu.run(CALL_S, BUSY_W), budget_s, IDLE_W, may_replay=False)


@pytest.mark.parametrize("tick_ms", [20, 100])
def test_the_energy_of_a_call_is_its_power_times_its_time(gpu, tick_ms):
    gpu.tick_ms = tick_ms
    found = measured(gpu)
    assert (found.energy_mj, found.above_idle_mj, found.power_w, found.call_us) == pytest.approx((400, 300, 400, 1000))
    assert found.interval_mj == pytest.approx((396, 404)) and 1 < found.measured_s < gpu.now_ms / 1000 < 1.52


def test_ticks_that_hold_energy_from_before_the_work_are_left_out(gpu):
    gpu.lag_ms = 80
    gpu.run(0.55, IDLE_W)
    assert measured(gpu).energy_mj == pytest.approx(400)


def test_an_unsteady_power_widens_the_interval(gpu):
    gpu.ripple_w = 40
    found = measured(gpu, budget_s=1.35)
    # Ten ticks of 360 and 440 W: Student's t of 2.262, times a standard error of 13.33, with 4 for the drift.
    assert found.measured_s == pytest.approx(1) and found.interval_mj == pytest.approx((369.6, 430.4), abs=0.2)
    assert gpu.now_ms / 1000 == pytest.approx(3 * 1.3, abs=0.1)


def test_a_measurement_that_holds_the_gpus_settling_is_taken_again(gpu):
    found = energy.measure(lambda: gpu.run(CALL_S, 500 if gpu.now_ms < 600 else BUSY_W), 1.5, IDLE_W, may_replay=False)
    assert found.interval_mj == pytest.approx((396, 404)) and 2.5 < gpu.now_ms / 1000 < 3.1


def test_slow_readings_and_a_missed_tick_do_not_widen_the_interval(gpu, monkeypatch):
    def watched(timeout_s):
        """Every other tick is seen up to 25 ms late, and the seventh not at all."""
        while not (is_done := wait(timeout_s)) and (gpu.now_ms % 200 < gpu.now_ms // 60 or gpu.now_ms // 100 == 7):
            pass
        return is_done

    wait = gpu.wait
    monkeypatch.setattr(gpu, "wait", watched)
    found = measured(gpu)
    assert found.energy_mj == pytest.approx(400, rel=0.005) and 392 < found.interval_mj[0] < found.interval_mj[1] < 408


def test_a_slow_counter_is_given_enough_ticks_whatever_the_budget(gpu):
    gpu.tick_ms = 500
    found = measured(gpu, budget_s=0.1)
    assert (found.energy_mj, found.measured_s) == pytest.approx((400, 0.5 * energy.LEAST_TICKS))


def test_idle_power(gpu):
    assert energy.idle_power_w() == pytest.approx(IDLE_W)


@pytest.mark.parametrize("fault", ["silent", "unsupported"])
def test_a_gpu_without_a_working_counter_says_so(gpu, monkeypatch, fault):
    def read(_):
        if fault == "unsupported":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return 0

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", read)
    with pytest.raises(Stop) as caught:
        measured(gpu)
    assert caught.value.verdict.cause == "no_energy_counter"


def refuse(_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.mark.parametrize("fault", [refuse, lambda _: 0], ids=["error", "zero"])
def test_readings_that_fail_now_and_then_are_passed_over(gpu, monkeypatch, fault):
    gpu.run(0.3, IDLE_W)
    reads = itertools.cycle([fault, fault, *[lambda _: gpu.counter_mj] * 5])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", lambda handle: next(reads)(handle))
    assert measured(gpu).energy_mj == pytest.approx(400, rel=0.005)


def test_a_counter_that_stops_answering_is_not_called_absent(gpu, monkeypatch):
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetTotalEnergyConsumption", lambda _: gpu.counter_mj if gpu.now_ms < 450 else refuse(_)
    )
    with pytest.raises(Stop) as caught:
        measured(gpu)
    assert caught.value.verdict.cause == "unreliable_energy"


@pytest.mark.parametrize("budget_s", [0.2, 1.5])
@pytest.mark.parametrize("factor", [0.57, 1.5])
def test_a_counter_that_the_power_readings_contradict_gives_no_figure(gpu, monkeypatch, factor, budget_s):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", lambda _: round(factor * gpu.counter_mj))
    with pytest.raises(Stop) as caught:
        measured(gpu, budget_s)
    assert f"gives {400 * factor:.0f} W, but its power readings give 400 W" in caught.value.verdict.reason


@pytest.mark.parametrize("budget_s", [0.2, 1.5])
@pytest.mark.parametrize(("before_w", "busy_w"), [(70, 700), (700, 120)])
def test_late_readings_that_still_hold_the_power_from_before_refuse_nothing(
    gpu, monkeypatch, before_w, busy_w, budget_s
):
    gpu.run(2, before_w)
    late = lambda _: round(gpu.used_mj[gpu.now_ms - 250] - gpu.used_mj[gpu.now_ms - 1250])  # noqa: E731
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", late)
    found = energy.measure(lambda: gpu.run(CALL_S, busy_w), budget_s, IDLE_W, may_replay=False)
    assert found.power_w == pytest.approx(busy_w)


@pytest.mark.parametrize("reading", [refuse, lambda _: 0], ids=["error", "zero"])
def test_a_gpu_without_power_readings_keeps_its_counter(gpu, monkeypatch, reading):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", reading)
    assert measured(gpu).energy_mj == pytest.approx(400)
