#!/bin/bash
# NVIDIA Dynamo's frontend and its mock worker, which need no GPU. Its other dependencies are left out.
. "$(dirname "$0")/common.sh"
VERSION=1.6.1
prefix=$TOOLS/dynamo

if [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$VERSION" ]; then
    rm -rf "$prefix"
    "$UV" venv -q --no-project --python 3.11 "$prefix"
    "$UV" pip install -q -p "$prefix" --no-deps "ai-dynamo==$VERSION"
    "$UV" pip install -q -p "$prefix" "ai-dynamo-runtime==$VERSION" huggingface-hub msgspec packaging \
        prometheus-client pyyaml
    "$prefix/bin/python" - "$prefix/model" <<'PYTHON'
import sys
from huggingface_hub import snapshot_download

snapshot_download(
    "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="*.json", ignore_patterns="onnx/*", local_dir=sys.argv[1]
)
PYTHON
    echo "$VERSION" >"$prefix/.installed"
fi
