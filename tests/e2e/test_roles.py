"""What each kind of operator may do, and the record that it leaves."""

import grpc
import pytest

from agent_reach.common import exact_json
from agent_reach.runtime.tokens import Role
from agent_reach.v1 import fleet_pb2, fleet_pb2_grpc, registry_pb2, registry_pb2_grpc


def part(prefix, **changes):
    return {
        "credentials": {f"{prefix}.key": {"bearer": {"env": f"{prefix.upper()}_KEY"}}},
        "connectors": {f"{prefix}.api": {"http": {"base_url": "http://127.0.0.1:1"}, "credential": f"{prefix}.key"}},
        "capabilities": {f"{prefix}.get": capability(f"{prefix}.api")},
        "agents": {f"{prefix}.bot": {"allow": [{"capability": f"{prefix}.*"}]}},
    } | changes


def capability(connector, **options):
    return {"kind": "query", "description": "Get.", "connector": connector, "request": {"path": "/"}, **options}


def apply(stack, document, token=None, **fields):
    request = registry_pb2.ApplyRequest(document_json=exact_json.dumps(document), **fields)
    return stack.rpc(registry_pb2_grpc.RegistryStub, "Apply", request, token)


def pause(stack, token, method="Pause", **stop):
    return stack.rpc(registry_pb2_grpc.PausesStub, method, registry_pb2.Stop(**stop), token)


def is_denied(action, *arguments, **options):
    with pytest.raises(grpc.RpcError) as refusal:
        action(*arguments, **options)
    return refusal.value.code() is grpc.StatusCode.PERMISSION_DENIED


@pytest.fixture(scope="module")
def team(stack):
    stack.apply(part("payroll"), part="payroll")
    options = ["--admin", "--role", "team", "--name", "billing-ci", "--part", "billing"]
    options += ["--host", "127.0.0.1:1", "--service-account", "billing/*"]
    token = stack.reach("token", *options, "--secret", "env:BILLING_*", "--secret", "file:/billing/*").stdout.strip()
    assert not apply(stack, part("billing"), token).problems
    return token


@pytest.mark.parametrize("role", [Role.READ_ONLY, Role.APPROVER])
def test_a_reader_sees_the_fleet_and_changes_nothing(stack, team, role):
    token = stack.token(role, "reader")
    assert stack.rpc(fleet_pb2_grpc.FleetStub, "GetStatus", fleet_pb2.GetStatusRequest(), token).version
    assert is_denied(apply, stack, part("other"), token)
    assert is_denied(pause, stack, token, scope="actions")


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"agents": {"support": {}}}, "start with billing."),
        ({"agents": {"billing.bot": {"allow": [{"capability": "*"}]}}}, "start with billing."),
        ({"agents": {"billing.bot": {"allow": [{"connector": "payroll.api"}]}}}, "No connector"),
        ({"capabilities": {"billing.get": capability("payroll.api")}}, "No connector"),
        ({"credentials": {"billing.key": {"bearer": {"env": "PAYROLL_KEY"}}}}, "may not use env:PAYROLL_KEY"),
        ({"credentials": {"billing.key": {"bearer": {"file": "/billing/../payroll/key"}}}}, "may not use"),
        ({"agents": {"billing.bot": {"service_accounts": ["billing/a", "payroll/b"]}}}, "may not use payroll/b"),
        ({"connectors": {"billing.api": {"http": {"base_url": "http://127.0.0.1:2"}}}}, "--host allows: 127.0.0.1:1"),
        ({"connectors": {"billing.api": {"files": {"root": "/"}}}, "capabilities": {}}, "Only an admin"),
    ],
)
def test_a_team_cannot_reach_past_its_names_and_secrets(stack, team, changes, says):
    assert says in apply(stack, part("billing", **changes), team).problems[0].message


def test_a_team_keeps_to_its_part_and_its_own_pauses(stack, team):
    assert is_denied(apply, stack, {}, team, part="payroll")
    assert is_denied(pause, stack, team, scope="capability", name="payroll.get")
    assert is_denied(pause, stack, team, scope="actions")
    pause(stack, team, scope="capability", name="billing.get")
    assert not pause(stack, team, "Resume", scope="capability", name="billing.get").stops
    pause(stack, None, scope="agent", name="billing.bot")
    assert is_denied(pause, stack, team, "Resume", scope="agent", name="billing.bot")


def test_a_team_with_no_name_is_not_taken_for_the_admin(stack, team):
    nameless = stack.reach("token", "--admin", "--role", "team", "--part", "billing").stdout.strip()
    pause(stack, stack.reach("token", "--admin").stdout.strip(), scope="connector", name="billing.api")
    assert is_denied(pause, stack, nameless, "Resume", scope="connector", name="billing.api")


def test_an_apply_based_on_a_stale_version_is_refused(stack):
    base = stack.apply(part("crm"), part="crm").version
    stack.apply(part("wiki"), part="wiki")
    newer = part("crm", capabilities={"crm.get": capability("crm.api", version=2, owner="sales")})
    assert not apply(stack, newer, part="crm", base_version=base).problems

    assert (
        "has changed since" in apply(stack, newer | {"agents": {}}, part="crm", base_version=base).problems[0].message
    )
    assert "Version 2 is running" in apply(stack, part("crm"), part="crm").problems[0].message


def test_every_change_and_refusal_is_audited_without_its_secrets(stack, team):
    doomed = stack.token(Role.APPROVER, "leaver")
    stack.reach("revoke-token", doomed)
    assert is_denied(pause, stack, stack.token(Role.READ_ONLY, "auditor"), scope="actions")

    revoked = stack.audit(capability="admin.Tokens.Revoke")[-1]
    assert (revoked["agent"], revoked["params"]) == ("admin:admin", {"token": "[masked]"})
    assert stack.audit(agent="admin:auditor")[-1]["status"] == "STATUS_DENIED"
    applied = stack.audit(agent="admin:billing-ci")[0]
    assert "capabilities.billing.get" in [change["place"] for change in applied["details"]["reply"]["differences"]]
