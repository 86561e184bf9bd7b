import pytest

from sidecar.api.stream import Delays


@pytest.mark.parametrize("apart", [-5000, 0, 5000])
def test_a_batch_is_late_by_what_it_took_beyond_the_quickest(apart):
    delays = Delays()
    journeys = {9001: 0.3, 9002: 0.01, 9003: 0.05, 9004: 4.01, 9009: 0.01}
    found = [delays.of(sent + apart, sent + took) for sent, took in journeys.items()]
    assert found == pytest.approx([0, 0, 0, 4, 0], abs=0.01)


def test_clocks_that_drift_apart_delay_nothing():
    delays = Delays()
    assert not any(delays.of(now * 0.9995, now) for now in range(1, 10**6, 1000))


def test_a_client_that_does_not_say_is_never_late():
    delays = Delays()
    assert [delays.of(0, now) for now in (1, 100)] == [0, 0]
