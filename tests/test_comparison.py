import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from workbench import change
from workbench.measure import comparison, ratio
from workbench.records import Error, Timing

seeds = st.integers(0, 2**31)
scales = st.integers(-25, 25).map(lambda exponent: 10.0**exponent)
EXACT = Error(0.0, 0.0)


def drawn(seed, scale=1.0, count=500):
    return torch.randn(count, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)) * scale


def distance(actual, oracle):
    return comparison.distance(actual, oracle, comparison.scale(oracle))


def passes(actual, oracle, precision="fp32"):
    found = distance(actual, oracle)
    return not found.unmatched and comparison.is_within(found.error, comparison.allowance(EXACT, precision))


@given(seeds, scales)
def test_rounding_passes_and_zeros_fail_at_any_scale(seed, scale):
    oracle = drawn(seed, scale)
    assert passes(oracle.float(), oracle)
    assert not passes(torch.zeros_like(oracle), oracle, "bf16")


@given(seeds)
def test_each_half_type_meets_its_own_class_and_not_fp32(seed):
    oracle = drawn(seed)
    assert passes(oracle.half(), oracle, "fp16") and not passes(oracle.half(), oracle)
    assert passes(oracle.bfloat16(), oracle, "bf16") and not passes(oracle.bfloat16(), oracle, "tf32")


@given(seeds, st.integers(0, 499), st.integers(40, 600), st.sampled_from([1.0, math.nan, math.inf, 1e300]))
def test_one_bad_element_is_found_whatever_the_chunks(seed, index, chunk, wrong_by):
    oracle = drawn(seed)
    actual = oracle.clone()
    actual[index] += wrong_by
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison, "CHUNK_ELEMENTS", chunk)
        found = distance(actual, oracle)
    if wrong_by == 1:
        assert (found.worst_index, found.error.l2) == (index, pytest.approx(1 / float(oracle.norm())))
    else:
        assert (found.unmatched, found.first_unmatched_index) == (1, index)


def test_one_wrong_element_among_millions_fails_although_the_norm_hides_it():
    oracle = torch.ones(4_000_000, dtype=torch.float64)
    actual = oracle.float()
    actual[-1] = 1.01
    assert distance(actual, oracle).error.l2 < 1e-5 and not passes(actual, oracle)


def test_infinities_must_match_and_do_not_hide_the_rest():
    oracle = torch.tensor([-math.inf, math.nan, 1.0], dtype=torch.float64)
    assert passes(oracle.float(), oracle)
    assert not passes(torch.tensor([-math.inf, math.nan, 1.1]), oracle)
    assert not passes(torch.tensor([math.inf, math.nan, 1.0]), oracle)


def test_empty_zero_and_complex_outputs():
    assert passes(torch.empty(0), torch.empty(0))
    assert passes(torch.zeros(3), torch.zeros(3)) and not passes(torch.ones(3), torch.zeros(3))
    assert not passes(torch.tensor([1 + 2j]), torch.tensor([1 - 2j]))


def timing(samples, reference):
    speedup, interval = ratio.speedup(samples, reference)
    return Timing("eager", sorted(samples)[20], sorted(reference)[20], speedup, interval, 1.0, (), ())


def noisy(seed, time_us):
    return (time_us * (1 + 0.03 * drawn(seed, count=40))).tolist()


def test_the_interval_covers_the_true_speedup_about_as_often_as_it_claims():
    intervals = [ratio.speedup(noisy(seed, 100), noisy(seed + 1000, 150))[1] for seed in range(200)]
    assert 180 <= sum(low <= 1.5 <= high for low, high in intervals) < 200


def test_noise_is_no_change_and_a_real_step_is_named():
    same, faster = timing(noisy(1, 100), noisy(2, 100)), timing(noisy(3, 50), noisy(4, 100))
    assert str(change.from_baseline(same)) == str(change.between("v1", same, same)) == "no change"
    assert str(change.between("v1", same, faster)).endswith("faster")
    assert 1 / change.between("v2", faster, same).ratio == pytest.approx(2, rel=0.05)
