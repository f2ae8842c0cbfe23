import pytest

from rungway.ledger.formats import Format, NewerFormatError

THIRD = Format([lambda old: {"cents": old["dollars"] * 100}, lambda old: old | {"currency": "USD"}])
TODAY = {"cents": 200, "currency": "USD"}


@pytest.mark.parametrize(
    "stored", [{"format_version": 1, "dollars": 2}, {"format_version": 2, "cents": 200}, THIRD.stamped(TODAY)]
)
def test_a_file_of_any_earlier_version_opens_in_todays_form(stored):
    assert THIRD.upgrade(stored, "a.json") == TODAY


def test_only_a_higher_version_is_called_newer():
    with pytest.raises(NewerFormatError, match=r"a\.json was written by a newer Rungway"):
        THIRD.upgrade({"format_version": 4}, "a.json")


@pytest.mark.parametrize("stored", [[], {}, {"format_version": 0}, {"format_version": "1"}, {"format_version": True}])
def test_a_file_without_a_real_version_is_damaged(stored):
    with pytest.raises(ValueError, match=r"JSON object|format_version"):
        THIRD.upgrade(stored, "a.json")
