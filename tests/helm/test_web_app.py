"""The web app over a bucket, with the command and the variables that the chart gives its pod."""

import base64
import os

import httpx
import pytest

from tests.support.kubernetes import example, render
from tests.support.processes import free_port, running, tracetap, wait_for
from tests.support.records import make_record
from tests.support.s3 import s3_server
from tests.support.segments import write_segment
from tests.web.test_access import SCREENS
from tests.web.traffic import write_traffic


@pytest.mark.full
def test_the_pod_shows_a_bucket_and_forgets_what_is_erased(tmp_path):
    (captures := tmp_path / "captures").mkdir()
    write_traffic(captures)
    for order in range(100, 108):  # enough for a merged table
        write_segment(captures, [make_record(order, trace_id=f"{order:032}")])
    with s3_server(tmp_path) as s3:
        s3.upload(captures, bucket := s3.new_url())
        values = f"ui.enabled=true,s3.url={bucket},s3.endpoint={s3.endpoint}"
        objects = render(*example("gateway-s3"), "--set", values)
        (container,) = objects["Deployment/tap-tracetap-ui"]["spec"]["template"]["spec"]["containers"]
        keys = {name: value for name, value in s3.env.items() if "KEY" in name}
        env = variables(container, objects | {"Secret/capture-bucket": {"data": keys}})
        env |= {"PATH": os.environ["PATH"], "HOME": tmp_path / "home"}
        listen = f"127.0.0.1:{free_port()}"
        command = [word.replace("0.0.0.0:8803", listen) for word in container["command"] + container["args"]]
        command = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), *command]
        headers = {"Authorization": f"Bearer {env['TRACETAP_UI_TOKEN']}", "Host": "tap-tracetap-ui:8803"}
        with (
            running(command, tmp_path / "ui.log", f"http://{listen}/healthz"),
            httpx.Client(base_url=f"http://{listen}", headers=headers, timeout=60) as client,
        ):

            def page(path):
                while (response := client.get(path)).status_code == 202:
                    pass
                return response.raise_for_status().text

            assert all("5 sampled out" in page(path) for path in SCREENS)
            assert "question 7" in page("/request?id=req_00000007").lower()
            assert "req_00000103" in page("/requests")
            (merged,) = (tmp_path / "home").rglob("*.merged")
            tracetap("erase", bucket, "--trace-id", f"{103:032}", "--yes", env=s3.env)
            wait_for(lambda: "req_00000103" not in page("/requests"), "the record to go")
            assert not merged.exists()


def variables(container, objects):
    found = {}
    for source in container["envFrom"]:
        kind, reference = ("Secret", "secretRef") if "secretRef" in source else ("ConfigMap", "configMapRef")
        found |= objects[f"{kind}/{source[reference]['name']}"]["data"]
    for one in container["env"]:
        if key := one.get("valueFrom", {}).get("secretKeyRef"):
            one["value"] = base64.b64decode(objects[f"Secret/{key['name']}"]["data"][key["key"]]).decode()
        found[one["name"]] = one["value"]
    return found
