from plumb_common.conditions import condition, merge_conditions


def test_the_transition_time_moves_only_when_the_status_flips():
    first = merge_conditions((), {"A"}, [condition("A", message="one")], now=0)
    reworded = merge_conditions(first, {"A"}, [condition("A", message="two")], now=60)
    flipped = merge_conditions(reworded, {"A"}, [condition("A", holds=False)], now=120)
    assert (reworded[0].message, reworded[0].last_transition_time) == (
        "two",
        "1970-01-01T00:00:00Z",
    )
    assert flipped[0].last_transition_time == "1970-01-01T00:02:00Z"


def test_a_writer_removes_its_own_conditions_and_keeps_the_others_sorted():
    current = [condition("Theirs"), condition("Stale")]
    merged = merge_conditions(current, {"Stale", "Fresh"}, [condition("Fresh")], now=0)
    assert [entry.type for entry in merged] == ["Fresh", "Theirs"]
