import runpy

import pytest
import yaml

from tests.support.kubernetes import CHART, example, helm_template, render
from tracetap_capture.scrub.custom import custom_searches
from tracetap_capture.settings import load_settings
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_record.errors import TracetapError

EXAMPLES = sorted(path.name.removesuffix("-values.yaml") for path in CHART.glob("ci/*"))
GATEWAY = example("gateway")
OPT_OUTS = "env[0].name=TRACETAP_OPT_OUT_TEXT_KEYS,env[0].value=x"


def pod_template(objects):
    return (objects.get("StatefulSet/tap-tracetap") or objects["Deployment/tap-tracetap"])["spec"]["template"]


def settings_of(objects, folder):
    (folder / "config.yaml").write_text(objects["ConfigMap/tap-tracetap"]["data"]["config.yaml"])
    return load_settings(folder / "config.yaml")


def test_generated_files_are_current():
    for path, text in runpy.run_path(str(CHART.parent / "generate.py"))["generated"]().items():
        assert path.read_text() == text, "Run: ./run.sh python helm/generate.py"


def test_opted_out_keys_may_come_from_env():
    (container,) = pod_template(render(*GATEWAY, "--set", OPT_OUTS))["spec"]["containers"]
    assert container["env"][-1]["name"] == "TRACETAP_OPT_OUT_TEXT_KEYS"


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_sidecar_accepts_each_examples_config(name, tmp_path):
    settings = settings_of(render(*example(name)), tmp_path)
    assert settings.admin == "0.0.0.0:8801"
    assert settings.upstream.startswith("http://vllm" if "gateway" in name else "http://127.0.0.1:")


def test_a_gateway_needs_only_the_image_and_the_upstream():
    objects = render("--set", "image.repository=localhost:5000/tracetap,upstream=http://vllm:8000")
    kinds = sorted(name.partition("/")[0] for name in objects)
    assert kinds == ["ConfigMap", "ConfigMap", "Pod", "Secret", "Service", "Service", "StatefulSet"]
    assert objects["StatefulSet/tap-tracetap"]["spec"]["replicas"] == 2
    (container,) = pod_template(objects)["spec"]["containers"]
    assert container["image"] == "localhost:5000/tracetap:0.1.0"
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert [port["targetPort"] for port in objects["Service/tap-tracetap"]["spec"]["ports"]] == ["http"]


def test_a_gateway_records_the_engines_load_only_when_told_to(tmp_path):
    assert not settings_of(render(*GATEWAY), tmp_path).scrape
    assert settings_of(render(*GATEWAY, "--set", "config.scrape=true"), tmp_path).scrape


def test_captures_on_the_nodes_own_disk_have_a_quota(tmp_path):
    assert settings_of(render(*example("gateway-s3")), tmp_path).disk_quota_bytes == 20 * 2**30


def test_false_zero_and_large_settings_reach_the_file(tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text("config: {capture: off, sample_rate: 0, max_body_bytes: 67108864}\nreplicas: 0")
    objects = render(*GATEWAY, "--values", values, "--set", "shutdown.drainSeconds=0")
    settings = settings_of(objects, tmp_path)
    assert (settings.capture, settings.sample_rate, settings.max_body_bytes) == (False, 0, 2**26)
    assert settings.grace_seconds == objects["StatefulSet/tap-tracetap"]["spec"]["replicas"] == 0


def test_a_fraction_can_be_set_on_the_command_line(tmp_path):
    settings = settings_of(
        render(*GATEWAY, "--set", "config.sample_rate=0.1,config.retention_days=1.5"), tmp_path
    )
    assert (settings.sample_rate, settings.retention_days) == (0.1, 1.5)


def blanked(defaults, given):
    """The given values, plus every key that is empty by default, written with nothing after its colon."""
    return given | {
        key: blanked(default, given.get(key, {})) if default else given.get(key)
        for key, default in defaults.items()
        if (default and isinstance(default, dict)) or default in ("", [], {})
    }


@pytest.mark.parametrize("name", EXAMPLES)
def test_keys_left_blank_change_nothing(name, tmp_path):
    defaults, given = (yaml.safe_load(p.read_text()) for p in (CHART / "values.yaml", example(name)[1]))
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(blanked(defaults, given)))
    flags = ["--set", "existingSecret=ours,serviceMonitor.enabled=true,alerts.enabled=true"]
    assert render("--values", tmp_path / "values.yaml", *flags) == render(*example(name), *flags)


def test_only_settings_that_cannot_reload_replace_the_pods():
    before = pod_template(render(*GATEWAY))
    reloadable = "config.content=none,config.capture=false,config.sample_rate=0,config.scrub_terms={Acme}"
    assert pod_template(render(*GATEWAY, "--set", reloadable)) == before
    assert pod_template(render(*GATEWAY, "--set", "config.otlp_listen=:4318")) != before
    assert pod_template(render(*GATEWAY, "--set", "upstream=http://other:8000")) != before


USERS_SPELLINGS = """
s3: {url: "s3://other/prefix", endpoint: "http://minio:9000", region: north}
otlp: {endpoint: "http://collector:4318"}
config:
  version: 1
  content: None
  retention_days: 720h
  disk_quota_bytes: 10Gi
  segment_seconds: 5m
  s3_shutdown_seconds: 30s
  model_version: 20260101
  tokenizer: Qwen/Qwen3-8B
  gpu: off
  dcgm_url: localhost:9400/metrics
  scrub_terms: []
  noise_rules_off:
  scrub_patterns: {ticket: '(?i)T-(?P<value>\\d+)'}
  labels: {team: {header: X-Team}}
  key_labels: {3f9a0c1d2e4b5a67: {team: search}}
  slo_target: 0.995
"""


def test_no_setting_restarts_a_pod_that_holds_a_gpu(tmp_path):
    (tmp_path / "values.yaml").write_text(USERS_SPELLINGS)
    engine = [*example("vllm"), "--set", "serviceAccountName=uploader"]
    objects = render(*engine, "--values", tmp_path / "values.yaml")
    assert pod_template(objects) == pod_template(render(*engine))
    settings = settings_of(objects, tmp_path)
    assert (settings.content, settings.retention_days, settings.disk_quota_bytes) == ("none", 30, 10 * 2**30)
    assert (settings.otlp_endpoint, settings.s3_endpoint) == ("http://collector:4318", "http://minio:9000")
    assert settings.model_version == "20260101"
    assert objects["ConfigMap/tap-tracetap-env"]["data"]["AWS_ENDPOINT_URL"] == "http://minio:9000"


@pytest.mark.parametrize(
    "pattern",
    ["(", "a)(b", "[z-a]", "*x", "(?=a)b", r"(a)\1", "x\\", r"\C", "a{2000}", "a*", r"EMP-\d+", r"\pL\b"],
)
def test_helm_and_the_sidecar_agree_on_scrub_patterns(pattern, tmp_path):
    (tmp_path / "values.yaml").write_text(yaml.safe_dump({"config": {"scrub_patterns": {"mine": pattern}}}))
    result = helm_template(*example("vllm"), "--values", tmp_path / "values.yaml", check=False)
    if result.returncode == 0:
        assert custom_searches(ScrubSettings(scrub_patterns={"mine": pattern}))
    else:
        assert "config.scrub_patterns.mine" in result.stderr
        with pytest.raises(TracetapError):
            custom_searches(ScrubSettings(scrub_patterns={"mine": pattern}))


@pytest.mark.parametrize(
    ("name", "values", "source"),
    [
        ("gateway-s3", "", "s3://llm-captures/production"),
        ("gateway", ",persistence.existingClaim=shared", "/var/lib/tracetap/captures"),
    ],
)
def test_the_web_app_reads_the_captures_behind_a_token_and_gets_no_traffic(name, values, source):
    objects = render(*example(name), "--set", f"ui.enabled=true,ui.allowHosts={{tap.example}}{values}")
    pod = objects["Deployment/tap-tracetap-ui"]["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    command = container["command"] + container["args"]
    assert command[:5] == ["tracetap", "ui", source, "--listen", "0.0.0.0:8803"]
    service = "{name}.{namespace}.svc".format_map(objects["Service/tap-tracetap-ui"]["metadata"])
    assert {f"--allow-host={name}" for name in ("tap-tracetap-ui", service, "tap.example")} < set(command)
    (token,) = (one for one in container["env"] if one["name"] == "TRACETAP_UI_TOKEN")
    assert objects["Secret/tap-tracetap"]["data"][token["valueFrom"]["secretKeyRef"]["key"]]
    assert all(mount.get("readOnly") for mount in container["volumeMounts"] if mount["name"] != "tmp")
    services = {name: item["spec"]["selector"] for name, item in objects.items() if item["kind"] == "Service"}
    serving = [
        name for name, wanted in services.items() if wanted.items() <= pod["metadata"]["labels"].items()
    ]
    assert serving == ["Service/tap-tracetap-ui"]


@pytest.mark.parametrize(
    ("name", "flags", "gpus"),
    [
        ("vllm", ["--enable-per-request-metrics", "--enable-prompt-tokens-details"], 1),
        ("sglang", ["--enable-metrics", "--enable-cache-report", "--enable-trace"], 1),
        ("llamacpp", ["--metrics", "--hf-repo"], None),
    ],
)
def test_an_engine_gets_its_flags_and_a_sidecar_that_outlives_it(name, flags, gpus):
    pod = pod_template(render(*example(name)))["spec"]
    (sidecar,), (engine,) = pod["initContainers"], pod["containers"]
    assert sidecar["restartPolicy"] == "Always"
    assert set(flags) <= set(engine["args"])
    assert engine["resources"].get("limits", {}).get("nvidia.com/gpu") == gpus
    assert pod["terminationGracePeriodSeconds"] == 10 + 300 + 60
    assert pod["enableServiceLinks"] is False


def test_sglang_sends_its_spans_where_the_sidecar_listens(tmp_path):
    objects = render(*example("sglang"), "--set", "engine.gpus=4")
    (engine,) = pod_template(objects)["spec"]["containers"]
    assert f"http://{settings_of(objects, tmp_path).otlp_listen}/v1/traces" in engine["args"]
    assert "--tp-size 4" in " ".join(engine["args"])
    assert engine["resources"]["limits"] == {"nvidia.com/gpu": 4}


def test_the_kserve_patch_moves_the_engine_and_probes_it(tmp_path):
    objects = render(*example("patch-kserve"), "--set", "patch.existingArgs={--dtype=half}")
    predictor = yaml.safe_load(objects["ConfigMap/tap-tracetap-patch"]["data"]["patch"])["spec"]["predictor"]
    settings = settings_of(objects, tmp_path)
    assert (settings.listen, settings.upstream) == ("0.0.0.0:8080", "http://127.0.0.1:8001")
    assert predictor["model"]["args"][:2] == ["--dtype=half", "--port=8001"]
    # KServe's default probe is a TCP one on 8080, which the sidecar would pass while the model loads.
    assert predictor["model"]["readinessProbe"]["httpGet"] == {"path": "/v1/models", "port": 8080}
    assert predictor["labels"] == objects["Service/tap-tracetap-admin"]["spec"]["selector"]
    (sidecar,) = predictor["initContainers"]
    assert {m["name"] for m in sidecar["volumeMounts"]} == {v["name"] for v in predictor["volumes"]}


def test_monitoring_looks_at_this_release_alone():
    flags = "serviceMonitor.enabled=true,alerts.enabled=true,alerts.labels.release=monitoring"
    objects = render(*GATEWAY, "--namespace", "llm", "--set", flags)
    selector = objects["ServiceMonitor/tap-tracetap"]["spec"]["selector"]["matchLabels"].items()
    selected = [name for name, item in objects.items() if selector <= item["metadata"]["labels"].items()]
    assert selected == ["Service/tap-tracetap-admin"]
    rules = objects["PrometheusRule/tap-tracetap"]
    assert rules["metadata"]["labels"]["release"] == "monitoring"
    for rule in rules["spec"]["groups"][0]["rules"]:
        assert 'job="tap-tracetap-admin", namespace="llm"' in rule["expr"]
        assert 'job="tracetap"' not in rule["expr"]


def test_the_network_policy_closes_the_engines_own_port():
    objects = render(*example("vllm"), "--set", "networkPolicy.enabled=true")
    assert objects["NetworkPolicy/tap-tracetap"]["spec"]["ingress"] == [
        {"ports": [{"port": 8800}]},
        {"ports": [{"port": 8801}], "from": [{"podSelector": {}}]},
    ]


def test_an_existing_secret_makes_rendering_repeatable():
    first, second = (helm_template(*GATEWAY, "--set", "existingSecret=ours").stdout for _ in range(2))
    assert first == second
    assert "kind: Secret" not in first


@pytest.mark.parametrize(
    ("name", "values", "named"),
    [
        ("gateway", "upsteam=http://vllm:8000", "upsteam"),
        ("gateway", "persistence.sise=1Gi", "sise"),
        ("gateway", "persistence.size=20GB", "/persistence/size"),
        ("gateway", "persistence=null", "persistence"),
        ("gateway", "resources.limit.memory=1Gi", "limit"),
        ("gateway", "securityContext.runAsUsr=1", "runAsUsr"),
        ("gateway", "service.port=99999", "/service/port"),
        ("gateway", "replicas=-1", "/replicas"),
        ("gateway", "config.contnet=none", "contnet"),
        ("gateway", "config.content=raw", "/config/content"),
        ("gateway", "config.sample_rate=2", "/config/sample_rate"),
        ("gateway", "config.sample_rate=1.5", "/config/sample_rate"),
        ("gateway", "config.secret=hunter2", "secret"),
        ("gateway", "config.listen=:9000", "listen"),
        ("gateway", "image.repository=", "image.repository is required"),
        ("gateway", "image.repository=host:5000/tracetap:1", "image.tag"),
        ("gateway", "upstream=", "set upstream"),
        ("gateway", "upstream=vllm:8000", "upstream should look like"),
        ("gateway", "upstream=http://vllm:80000", "upstream has a port"),
        ("gateway", "upstream=http://tap-tracetap.default.svc:8800", "upstream is this release's own"),
        ("gateway", "engine.model=Qwen/Qwen3-8B", "engine.model needs engine.kind"),
        ("gateway", "s3.url=bucket/prefix", "/s3/url"),
        ("gateway", "s3.region=eu-west-1", "s3.region needs s3.url"),
        ("gateway", "s3.url=s3://bucket", "s3.url needs credentials"),
        ("gateway", "config.opt_out_text_keys={sk-live}", "/config/opt_out_text_keys"),
        ("gateway", "config.noise_rules[0].name=probe,config.noise_rules[0].agent=x", "agent"),
        ("gateway", "config.over_quota=delete_oldest", "config.disk_quota_bytes"),
        ("gateway", "config.s3_shutdown_seconds=90", "shutdown.flushSeconds"),
        ("gateway", "config.s3_shutdown_seconds=2m", "shutdown.flushSeconds"),
        ("gateway", "config.retention_days=soon", "/config/retention_days"),
        ("gateway", "config.retention_days=0d", "/config/retention_days"),
        ("gateway", "config.disk_quota_bytes=10 bananas", "/config/disk_quota_bytes"),
        ("gateway", "config.noise_rules_off={nope}", "/config/noise_rules_off"),
        ("gateway", "config.noise_rules[0].name=everything", "/config/noise_rules"),
        ("gateway", "config.labels.model.header=x-model", "model"),
        ("gateway", "config.labels.team.header=Authorization", "/config/labels/team"),
        ("gateway", "config.key_labels.sk-live.team=search", "sk-live"),
        ("gateway", "ui.enabled=true", "ui.enabled needs"),
        ("gateway", "alerts.enabled=true", "serviceMonitor.enabled"),
        ("gateway", "env[0].name=TRACETAP_CONTENT,env[0].value=none", "env sets TRACETAP_CONTENT"),
        ("gateway", f"{OPT_OUTS},config.opt_out_text_keys={{{'a' * 16}}}", "env sets TRACETAP_OPT_OUT_TEXT"),
        ("gateway-s3", "partition=1", "partition needs"),
        ("gateway-s3", "persistence.existingClaim=shared", "persistence.existingClaim contradicts"),
        ("gateway-s3", "networkPolicy.enabled=false", "networkPolicy.monitors needs"),
        ("vllm", "upstream=http://vllm:8000", "engine.kind and upstream exclude each other"),
        ("vllm", "engine.kind=vlm", "/engine/kind"),
        ("vllm", "engine.image=", "engine.image is required"),
        ("vllm", "engine.model=", "engine.model is required"),
        ("vllm", "engine.port=8801", "engine.port must differ"),
        ("vllm", "engine.args={--port=9000}", "use engine.port"),
        ("vllm", r"engine.resources.limits.nvidia\.com/gpu=2", "engine.gpus=2"),
        ("patch-kserve", "patch.enginePort=9000", "patch.args or patch.env must move"),
        ("patch-kserve", "patch.port=8001", "patch.port and patch.enginePort must differ"),
        ("patch-kserve", "persistence.enabled=true", "persistence.existingClaim"),
        ("patch-kserve", "networkPolicy.enabled=true", "networkPolicy.enabled cannot go with patch.target"),
        ("patch-production-stack", "patch.container=", "patch.container is required"),
    ],
)
def test_a_bad_value_fails_and_is_named(name, values, named):
    result = helm_template(*example(name), "--set", values, check=False)
    assert result.returncode != 0
    assert named in result.stderr
    assert "nil pointer" not in result.stderr
