import pytest

from rungway.jobs.series.units import choose_trials


def test_a_grid_has_each_combination_once():
    assert choose_trials({"a": ["1", "2", "1"], "b": ["x"]}, None, 0) == [{"a": "1", "b": "x"}, {"a": "2", "b": "x"}]


def test_a_sample_is_seeded_stays_in_its_ranges_and_grows_from_its_start():
    values = {"rate": ["log:1e-5..1e-1"], "r": ["4..8"], "share": ["0.1..0.5"], "kind": ["a", "b"]}
    trials = choose_trials(values, 200, 1)
    assert trials[:5] == choose_trials(values, 5, 1) != choose_trials(values, 5, 2)
    assert {trial["r"] for trial in trials} == set("45678")
    assert all(0.1 <= float(trial["share"]) <= 0.5 and 1e-5 <= float(trial["rate"]) <= 0.1 for trial in trials)
    assert 80 < sum(float(trial["rate"]) < 1e-3 for trial in trials) < 120
    assert len(choose_trials({"r": ["1..3"]}, 50, 0)) == 3


def test_a_huge_grid_is_refused_without_being_built():
    with pytest.raises(ValueError, match="at most 1,000"):
        choose_trials({str(name): list("0123456789") for name in range(40)}, None, 0)
