from agent_reach.connectors.base import Credential
from agent_reach.connectors.credentials import Delivery

A, B, C, D = (Credential("bearer", secret) for secret in "abcd")


def test_the_two_previous_secrets_are_remembered_through_repeats_and_gaps():
    kept = None
    for pushed in [Delivery(A), Delivery(B), Delivery(problem="it is empty"), Delivery(C), Delivery(C), Delivery(D)]:
        kept = pushed.after(kept)
    assert kept.recent == (D, C, B)


def test_a_sidecar_that_missed_a_rotation_learns_of_it():
    assert Delivery(D, previous=(C, B)).after(Delivery(B, previous=(A,))).recent == (D, B, C)
