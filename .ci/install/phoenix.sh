#!/bin/bash
# Arize Phoenix, which receives and shows OTLP spans. Its licence is Elastic-2.0, so it is a test tool only.
. "$(dirname "$0")/common.sh"
apt_install iproute2
if [ ! -f "$TOOLS/phoenix/.installed" ]; then
    "$UV" venv -q --clear --python .venv/bin/python "$TOOLS/phoenix"
    # Without the pins it crashes on import.
    "$UV" pip install -q -p "$TOOLS/phoenix" arize-phoenix==20.26.1 \
        'opentelemetry-sdk<1.45' 'opentelemetry-instrumentation>=0.60b0' 'setuptools<81'
    touch "$TOOLS/phoenix/.installed"
fi
