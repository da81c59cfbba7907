"""SeaweedFS as a real S3 server on loopback."""

import itertools
from contextlib import ExitStack, contextmanager

import obstore.exceptions
import obstore.store

from tests.support.processes import free_port, running, wait_for
from tests.support.tools import program

BUCKET = "captures"
_PORT_FLAGS = ("master.port", "volume.port", "filer.port", "s3.port")


class S3Server:
    """Give `env` to whatever talks to it: explicit keys keep a client from looking for others."""

    def __init__(self, folder):
        self._folder, self._stack, self._prefixes = folder, ExitStack(), itertools.count()
        self._ports = {f"{flag}{kind}": free_port() for flag in _PORT_FLAGS for kind in ("", ".grpc")}
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "testsecret",
            "AWS_REGION": "us-east-1",
        }

    def new_url(self):
        """An empty prefix."""
        return f"s3://{BUCKET}/run-{next(self._prefixes)}"

    def client(self, url=f"s3://{BUCKET}"):
        """An obstore client that shares no code with tracetap's store."""
        return obstore.store.S3Store.from_url(
            url,
            endpoint=self.endpoint,
            access_key_id="test",
            secret_access_key="testsecret",
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def objects(self, url):
        """Name to bytes, of everything under a prefix."""
        client = self.client(url)
        return {entry["path"]: bytes(client.get(entry["path"]).bytes()) for entry in client.list().collect()}

    def upload(self, folder, url):
        """Copy a capture folder to a prefix."""
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.client(url).put(path.relative_to(folder).as_posix(), path.read_bytes())

    def start(self):
        """Also after `kill`, with the same data and ports."""
        data = self._folder / "seaweed"
        data.mkdir(parents=True, exist_ok=True)
        command = [
            program("weed", "seaweedfs"),
            "server",
            "-dir",
            data,
            "-ip",
            "127.0.0.1",
            "-ip.bind",
            "127.0.0.1",
        ]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=40", "-s3"]
        command += ["-s3.port.iceberg=0", "-master.electionTimeout=1s"]
        command += [f"-{flag}={port}" for flag, port in self._ports.items()]
        log = self._folder / "seaweed.log"
        self._process = self._stack.enter_context(running(command, log, env=self.env))

        def takes_writes():
            assert self._process.poll() is None, log.read_text()[-3000:]
            try:
                self.client().put("ready", b"x" * 4096)  # The first write also makes the bucket.
                return self.client().get("ready").bytes()
            except (obstore.exceptions.BaseError, FileNotFoundError):
                return False

        wait_for(takes_writes, "SeaweedFS", timeout=180)

    def kill(self):
        self._stack.close()


@contextmanager
def s3_server(folder):
    server = S3Server(folder)
    try:
        server.start()
        yield server
    finally:
        server.kill()
