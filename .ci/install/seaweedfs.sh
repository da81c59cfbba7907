#!/bin/bash
# SeaweedFS, an S3 server.
. "$(dirname "$0")/common.sh"
conda_install seaweedfs seaweedfs
