import pytest

from tests.faults import calls
from tests.faults.matrix import run_exceptions, run_matrix, turns_red

LOCAL = pytest.param("local", marks=pytest.mark.long)


@pytest.mark.parametrize("provider", [LOCAL, "runpod", "modal"])
def test_the_short_form_of_the_fault_matrix(provider, server):
    assert run_matrix(provider, server, short=True)


@pytest.mark.parametrize("provider", [LOCAL, "runpod"])
def test_a_cap_that_is_passed_by_an_exception_is_booked_and_nothing_is_lost(provider, server):
    assert run_exceptions(provider, server)


def test_the_short_form_of_the_faults_that_strike_a_teachers_calls(server):
    assert calls.run_matrix(server, short=True)


def test_the_matrix_can_fail(server):
    assert turns_red("download", server)
