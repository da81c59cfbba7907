"""The driver's memory in `hub add --spark`, on a standalone master with two workers on loopback.

./run.sh --extra spark python -m tests.bench.hub_spark [RECORDS ...]      default: 10000 100000

Each dataset is compared with the one that `hub add` makes without Spark.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

from tests.bench.hub import NAME, write_captures
from tests.support.processes import TRACETAP, free_port

SPARK_CLASS = Path(pyspark.__file__).parent / "bin/spark-class"
# A JVM grows its heap rather than collect garbage, so the driver's is held to Spark's minimum.
DRIVER = "--driver-memory 480m --conf spark.driver.host=127.0.0.1 --conf spark.ui.enabled=false"


@contextmanager
def cluster(folder):
    """Yields the master's URL."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    port = free_port()
    url = f"spark://127.0.0.1:{port}"

    def start(kind, *args):
        command = [SPARK_CLASS, f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1", "--webui-port", 0]
        log = stack.enter_context((folder / f"spark-{free_port()}.log").open("w"))
        environment = os.environ | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
        process = subprocess.Popen([*map(str, [*command, *args])], stdout=log, stderr=log, env=environment)
        stack.callback(process.wait)
        stack.callback(process.terminate)
        return process

    with ExitStack() as stack:
        master = start("master.Master", "--port", port)
        while True:
            assert master.poll() is None, "The master stopped."
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.5)
        for worker in "ab":
            start("worker.Worker", "--cores", 1, "--memory", "1g", "--work-dir", folder / worker, url)
        yield url


def driver_peaks(*args):
    """The peak memory of the driver's Python process and of its JVM."""
    environment = os.environ | {"PYSPARK_SUBMIT_ARGS": f"{DRIVER} pyspark-shell"}
    process = psutil.Popen([*TRACETAP, *map(str, args)], stdout=subprocess.DEVNULL, env=environment)
    python = jvm = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            python = max(python, process.memory_info().rss)
            jvm = max(jvm, sum(child.memory_info().rss for child in process.children(recursive=True)))
        time.sleep(0.2)
    assert process.returncode == 0
    return python, jvm


def main():
    with tempfile.TemporaryDirectory() as scratch, cluster(Path(scratch)) as url:
        for count in map(int, sys.argv[1:] or (10_000, 100_000)):
            captures, here, there = (Path(scratch, f"{name}-{count}") for name in ("in", "local", "spark"))
            captures.mkdir()
            write_captures(captures, count)
            add = ["hub", "add", captures, "--as", NAME, "--hub"]
            python, jvm = driver_peaks(*add, there, "--spark", url)
            print(f"{count:,} records: Python {python / 2**20:.0f} MB, JVM {jvm / 2**20:.0f} MB", flush=True)
            subprocess.run([*TRACETAP, *add, here], stdout=subprocess.DEVNULL, check=True)
            assert (here / NAME / "card.json").read_bytes() == (there / NAME / "card.json").read_bytes()
            print("  the same card and content hash as without Spark", flush=True)


if __name__ == "__main__":
    main()
