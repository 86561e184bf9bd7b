import socket

import pytest

from agent_reach.cli.dev.ports import AgentPorts, Owner
from tests.support.processes import free_port


@pytest.fixture
def assign(tmp_path):
    """Each call reads the file again, as a restart does."""
    usual = free_port()

    def assign(agent, protocol="grpc", first_port=usual):
        return AgentPorts(tmp_path / "ports.json").assign(Owner(agent, protocol, first_port))

    return assign


def port_of(address):
    return int(address.rpartition(":")[2])


def test_no_address_serves_two_agents_or_two_protocols_however_many_come_and_go(assign):
    owners = [(f"agent-{number}", protocol) for number in range(60) for protocol in ("grpc", "mcp")]
    assert len({assign(*owner) for owner in owners}) == len(owners)


def test_an_agent_whose_port_is_busy_gets_a_spare_that_stays_its_own_and_then_returns(assign):
    usual = assign("support")
    with socket.create_server(("127.0.0.1", port_of(usual))):
        spare = assign("support")
        assert assign("support") == spare != usual
    assert assign("intern") not in (usual, spare)
    assert assign("support") == usual


def test_another_first_port_moves_an_agent_but_never_onto_another_agents_port(assign):
    support, intern = assign("support"), assign("intern")
    assert port_of(assign("support", first_port=port_of(intern))) > port_of(intern)
    assert assign("intern", first_port=port_of(intern)) == intern
    assert (assign("support"), assign("intern")) == (support, intern)


def test_a_damaged_file_is_named_and_left_as_it_is(assign, tmp_path):
    (tmp_path / "ports.json").write_text('{"127.0.0.1:7400": ')
    with pytest.raises(ValueError, match=r"ports\.json is damaged.*Delete it"):
        assign("support")
    assert (tmp_path / "ports.json").read_text() == '{"127.0.0.1:7400": '


def test_it_says_why_the_default_client_reaches_no_sidecar_unless_other_ports_were_chosen(tmp_path):
    ports = AgentPorts(tmp_path / "ports.json")
    ports.owners = {"127.0.0.1:7401": Owner("helper", "grpc", 7400), "127.0.0.1:8400": Owner("helper", "grpc", 8400)}
    assert "another program had" in ports.note_on_default(["127.0.0.1:7401"])
    ports.owners["127.0.0.1:7400"] = Owner("assistant", "grpc", 7400)
    assert "is reserved for assistant. Set REACH_SIDECAR" in ports.note_on_default(["127.0.0.1:7401"])
    assert ports.note_on_default(["127.0.0.1:7400", "127.0.0.1:7401"]) is None
    assert ports.note_on_default(["127.0.0.1:8400"]) is None
