#!/bin/bash
# NVIDIA AIPerf, in an environment of its own: its pins would fight ours.
. "$(dirname "$0")/common.sh"
if [ ! -f "$TOOLS/aiperf/.installed" ]; then
    "$UV" venv -q --clear "$TOOLS/aiperf"
    "$UV" pip install -q -p "$TOOLS/aiperf" aiperf==0.13.0
    touch "$TOOLS/aiperf/.installed"
fi
