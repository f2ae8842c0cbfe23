import pytest

from rungway.wording import counted, significant


@pytest.mark.parametrize(
    ("amount", "written"),
    [
        (150.4, "150"),
        (1234.5, "1,234"),
        (9.96, "10"),
        (1.54, "1.5"),
        (0.00001234, "0.000012"),
        (0, "0"),
        (-150, "-150"),
    ],
)
def test_an_amount_has_no_exponent(amount, written):
    assert significant(amount) == written


def test_only_one_is_singular():
    written = [counted(number, "day") for number in (0, 1, 1.0, 0.5, 7.0, 1234567)]
    assert written == ["0 days", "1 day", "1 day", "0.5 days", "7 days", "1,234,567 days"]
