from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plumb_common.quantity import (
    CPU,
    MAX_INT64,
    MEMORY,
    QuantityError,
    describe_amount,
    format_amount,
    parse_amount,
    parse_whole_amounts,
)


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        (CPU, "250m", 250),
        (CPU, "1.5", 1500),
        (CPU, 0.1, 100),
        (CPU, ".5", 500),
        (CPU, "1500000n", Fraction(3, 2)),
        (MEMORY, "1Gi", 2**30),
        (MEMORY, "1G", 10**9),
        (MEMORY, "1E", 10**18),
        (MEMORY, "12E3", 12000),
        (MEMORY, "262144k", 262144000),
        (MEMORY, "1.2Gi", Fraction(6 * 2**30, 5)),
    ],
)
def test_quantities_are_exact(resource, text, amount):
    assert parse_amount(resource, text) == amount


def test_whole_amounts_round_up():
    assert parse_whole_amounts({CPU: "1n", MEMORY: "1.2Gi"}) == {CPU: 1, MEMORY: 1288490189}


@pytest.mark.parametrize("text", ["", "Mi", "1K", "1 Gi", "1gi", "1..2", "1e999999999", "9" * 999])
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(QuantityError, match="is not a quantity"):
        parse_amount(MEMORY, text)


@given(
    st.sampled_from([CPU, MEMORY, "nvidia.com/gpu"]), st.integers(0, MAX_INT64), st.integers(0, 40)
)
def test_a_formatted_amount_reads_back_unchanged(resource, amount, zero_bits):
    amount = amount >> zero_bits << zero_bits
    assert parse_amount(resource, format_amount(resource, amount)) == amount


@pytest.mark.parametrize(
    ("resource", "amount", "canonical", "readable"),
    [
        (CPU, 1168, "1168m", "1.17"),
        (CPU, 2000, "2", "2"),
        (CPU, 10_000_000, "10k", "10000"),
        (MEMORY, 250 * 2**20, "250Mi", "250Mi"),
        (MEMORY, 1238659775, "1238659775", "1.15Gi"),
        (MEMORY, 0, "0", "0"),
    ],
)
def test_spellings(resource, amount, canonical, readable):
    assert format_amount(resource, amount) == canonical
    assert describe_amount(resource, amount) == readable
