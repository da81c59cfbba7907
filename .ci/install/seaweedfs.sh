#!/bin/bash
# SeaweedFS, an S3 server.
. "$(dirname "$0")/common.sh"
conda_install seaweedfs seaweedfs
apt_install zstd  # The tests read segments with the standard tool too.
