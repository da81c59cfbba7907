#!/bin/bash
# Java for PySpark, which itself comes with the `spark` extra.
. "$(dirname "$0")/common.sh"
command -v java >/dev/null || apt_install default-jre-headless
./run.sh --extra spark true
