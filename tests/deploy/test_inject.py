import json
import tomllib
from pathlib import Path

import pytest
import yaml

from agent_reach.cli.manifests.manifests import MAX_BYTES, inject
from agent_reach.cli.manifests.sidecar import Sidecar
from tests.support.kubernetes import CHART, example_chart, rendered
from tests.support.stack import reach

POD = """\
kind: Pod
metadata: {name: a, creationTimestamp: null}
spec:
  initContainers: [{name: migrate}]
  volumes:
  containers:
    - name: agent
      args: ["y", "1e3", '007', 1:30, 工单]
      stdin: y
      mode: 0644
"""
TEMPLATE = {"spec": {"template": {"spec": {"containers": [{"name": "agent"}]}}}}


def injected(text, *only):
    return inject(text.encode(), Sidecar(), only)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ({}, ""),
        (
            {"image": "r/i:1", "configMap": "c", "audience": "a", "plaintext": True, "mcp": True, "metrics": True}
            | {"env": {"REACH_CACHE_MB": "64", "OTEL_METRICS_EXPORTER": "otlp,prometheus"}},
            "--image r/i:1 --config-map c --audience a --plaintext --mcp --metrics "
            "--env REACH_CACHE_MB=64 --env OTEL_METRICS_EXPORTER=otlp,prometheus",
        ),
    ],
)
def test_the_command_and_the_library_chart_add_the_same_sidecar(values, options, tmp_path):
    charted = rendered(example_chart(tmp_path), {"agent-reach-sidecar": values})["Deployment", "example-agent"]
    plain = json.loads(json.dumps(charted))
    del plain["spec"]["template"]["spec"]["initContainers"], plain["spec"]["template"]["spec"]["volumes"]
    (tmp_path / "plain.yaml").write_text(yaml.safe_dump(plain))

    assert yaml.safe_load(reach("inject", tmp_path / "plain.yaml", *options.split()).stdout) == charted


def test_the_default_image_is_of_this_release():
    version = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert Sidecar.image == f"agent-reach:{version}"
    assert yaml.safe_load((CHART.parent / "agent-reach-sidecar/values.yaml").read_text())["image"] == Sidecar.image


def test_the_sidecar_starts_first_and_nothing_else_changes_its_meaning():
    text = injected(POD)

    assert [each["name"] for each in yaml.safe_load(text)["spec"]["initContainers"]] == ["agent-reach", "migrate"]
    for kept in ('"y"', '"1e3"', "'007'", "工单", "stdin: y\n", "mode: 0644\n", "creationTimestamp: null"):
        assert kept in text


def test_injecting_again_replaces_the_sidecar():
    assert injected(inject(POD.encode(), Sidecar(image="older")), "a") == injected(POD)


@pytest.mark.parametrize("saved", [POD.encode("utf-8-sig"), POD.encode("utf-16"), f"---\n{POD}---\n".encode()])
def test_a_file_as_editors_save_it_gives_the_same(saved):
    assert inject(saved, Sidecar()) == injected(POD)
    assert injected(POD.replace("\n", "\r\n")) == injected(POD)


@pytest.mark.parametrize("indent", [None, "\t"])
def test_only_the_named_workloads_of_a_json_list_get_it(indent):
    items = [
        {"kind": "CronJob", "metadata": {"name": "a"}, "spec": {"jobTemplate": TEMPLATE}},
        {"kind": "Deployment", "metadata": {"name": "b", "annotations": {"mood": "😀"}}, **TEMPLATE},
        {"kind": "Service", "metadata": {"name": "a"}, "spec": {}},
    ]

    job, *others = yaml.safe_load(injected(json.dumps({"kind": "List", "items": items}, indent=indent), "a"))["items"]

    assert job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["initContainers"] == [Sidecar().container()]
    assert others == items[1:]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no workload here"),
        ("kind: [", "not valid YAML"),
        ("[" * 5000, "nested too deeply"),
        ("#" * (MAX_BYTES + 1), "over 4 MiB"),
        (POD + POD, "`kind` twice"),
        ("kind: Job\nmetadata: {name: a}", "Job a has no pod"),
        (POD + "  hostNetwork: true", "anything on the node could call"),
        (POD + "  shareProcessNamespace: yes", "could read the sidecar's token"),
        (POD + "  <<: {hostPID: true}", "through `<<`"),
        (POD.replace("volumes:", "volumes: {a: b}"), "`volumes` must be a list, at line 5"),
        (POD.replace("name: agent", "name: agent-reach"), "Rename it"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_cannot_safely_take_a_sidecar_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        injected(text)


def test_a_name_that_matches_nothing_is_refused():
    with pytest.raises(ValueError, match="No workload is named b"):
        injected(POD, "a", "b")
