#!/bin/bash
# What checks the files in deploy/: Prometheus, systemd-analyze and Docker Compose (which needs no daemon for it).
. "$(dirname "$0")/common.sh"
apt_install prometheus systemd
conda_install deploy docker-compose
