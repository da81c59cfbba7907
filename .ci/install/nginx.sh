#!/bin/bash
# nginx, the yardstick of the proxy's benchmark.
. "$(dirname "$0")/common.sh"
apt_install nginx-light
