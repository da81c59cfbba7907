#!/bin/bash
# The browser in which reports are opened.
. "$(dirname "$0")/common.sh"
apt_install chromium
