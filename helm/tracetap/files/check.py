"""What `helm test` runs: check.py ADMIN_HOST:PORT [TRAFFIC_HOST:PORT]. The engine generates nothing."""

import os
import socket
import sys
from http.client import HTTPConnection

TIMEOUT_S = 30


def expect(what: str, address: str, path: str, statuses: set[int], token: str = "") -> None:
    connection = HTTPConnection(address, timeout=TIMEOUT_S)
    try:
        connection.request("GET", path, headers={"authorization": f"Bearer {token}"} if token else {})
        status = connection.getresponse().status
    except OSError as error:
        sys.exit(f"FAILED {what}: cannot reach {address} ({error})")
    finally:
        connection.close()
    if status not in statuses:
        sys.exit(f"FAILED {what}: {address}{path} answered {status}")
    print(f"ok {what}")


def replicas(admin: str) -> list[str]:
    host, port = admin.split(":")
    try:
        return [f"{ip}:{port}" for ip in sorted(socket.gethostbyname_ex(host)[2])]
    except OSError:
        sys.exit(f"FAILED: no pod stands behind {host}. Are the pods running, and is the patch applied?")


admin, *traffic = sys.argv[1:]
for replica in replicas(admin):
    expect(f"{replica} is ready", replica, "/readyz", {200})
    expect(f"{replica} refuses /tail without the token", replica, "/tail", {401, 403})
    expect(f"{replica} serves /tail with the token", replica, "/tail", {200}, os.environ["TAIL_TOKEN"])
for address in traffic:
    # An engine that wants an API key refuses us, which also shows that it was reached.
    expect("the engine answers through tracetap", address, "/v1/models", {200, 401, 403})
