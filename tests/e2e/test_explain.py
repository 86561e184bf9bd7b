"""`reach explain` against what the sidecar really does, on the stack that users' own tests get."""

import json
from pathlib import Path

import pytest

from agent_reach.core.preflight.explain import Case
from agent_reach.testing.stack import running
from agent_reach.v1.explain_pb2 import ExplainRequest
from agent_reach.validation.files import CatalogFiles
from tests.support.processes import eventually
from tests.support.stack import reach as command

CATALOG = Path(__file__).with_name("explained.yaml")
USER = {"user": "u-7"}


@pytest.fixture(scope="module")
def reach(upstream):
    with running(CATALOG, variables={"URL": upstream.url}) as reach:
        yield reach


@pytest.fixture(scope="module")
def variables(tmp_path_factory, upstream):
    path = tmp_path_factory.mktemp("vars") / "vars.env"
    path.write_text(f"URL={upstream.url}")
    return path


@pytest.fixture(scope="module")
def catalog(variables):
    return CatalogFiles(CATALOG, variables=variables).validated()


def explained(reach, *arguments):
    try:
        return reach.command("explain", *arguments)
    except ChildProcessError as denied:
        return str(denied)


@pytest.mark.parametrize(
    ("capability", "params", "context", "code", "says"),
    [
        ("orders.get", {"id": "1"}, USER, "", 'read as {"id":1,"user":"u-7"}'),
        ("orders.get", {"id": 2, "api_key": "hunter2"}, USER, "", '"api_key":"[masked]"'),
        ("orders.get", {}, {}, "NOT_ALLOWED", "context.user is not set"),
        ("orders.get", {"user": "u-8"}, USER, "NOT_ALLOWED", "user is set for you"),
        ("orders.get", {"id": "first"}, USER, "INVALID_PARAMS", "id: expected"),
        ("orders.gett", {}, {}, "NOT_ALLOWED", "Did you mean 'orders.get'?"),
        ("orders.delete", {}, {}, "NOT_ALLOWED", "no grant names it"),
        ("orders.stock", {}, {}, "NOT_ALLOWED", "serves only calls that other calls make"),
        ("old.purge", {}, {}, "NOT_ALLOWED", "the connector archive is read_only"),
        ("invoices.get", {}, {}, "NOT_ALLOWED", "allow[5] {capability: invoice.*} does not match: its name is similar"),
        ("orders.refund", {"amount": 5}, {}, "", "Those on amount are met"),
        ("orders.refund", {"amount": 60}, {}, "APPROVAL_REQUIRED", "needs approval when"),
        ("orders.refund", {"amount": 501}, {}, "NOT_ALLOWED", "may not use these values"),
        ("orders.forecast", {}, {}, "BUDGET_EXCEEDED", "the most for one call is 0.8"),
    ],
)
def test_the_verdict_is_the_sidecars(reach, catalog, capability, params, context, code, says):
    request = ExplainRequest(capability=capability, params_json=json.dumps(params), context=context)
    answer = Case(catalog, request).explain(None)

    assert answer.code == reach.client("clerk").call(capability, params, context=context).message.error.code == code
    assert any(says in reason.detail for reason in answer.reasons), answer


def test_a_call_that_no_approval_could_save_is_denied(catalog):
    answer = Case(catalog, ExplainRequest(capability="orders.refund", params_json='{"amount": 300}')).explain(None)
    assert answer.code == "BUDGET_EXCEEDED"


def test_the_control_plane_knows_pauses_and_what_is_spent(reach, upstream):
    assert "Allowed: clerk's call of orders.report" in reach.command("explain", "orders.report")
    assert not upstream.requests("/report")
    assert reach.client("clerk").call("orders.report").ok
    eventually(lambda: "Denied with BUDGET_EXCEEDED" in explained(reach, "orders.report"))

    reach.command("pause", "--capability", "orders.report", "--reason", "Audit week")
    eventually(lambda: "paused the capability orders.report: Audit week" in explained(reach, "orders.report"))
    assert "No agent is named 'clerc'. Did you mean 'clerk'?" in explained(reach, "orders.report", "--agent", "clerc")


def test_with_files_it_says_what_it_cannot_know(variables):
    done = command("explain", "orders.report", "--catalog", CATALOG, "--vars", variables, "--json")
    later = [reason["check"] for reason in json.loads(done.stdout)["reasons"] if reason["verdict"] == "later"]
    assert later == ["pause", "limit"]
