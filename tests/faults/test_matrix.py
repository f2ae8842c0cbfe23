import pytest

from tests.faults.matrix import run_matrix
from tests.faults.sides import SIDES


@pytest.mark.slow
@pytest.mark.parametrize("provider", SIDES)
def test_the_short_form_of_the_fault_matrix(provider, server, capsys):
    with capsys.disabled():
        assert run_matrix(provider, server, short=True)
