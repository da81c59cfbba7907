#!/bin/bash
# Chromium, to open the reports in.
. "$(dirname "$0")/common.sh"
apt_install chromium
