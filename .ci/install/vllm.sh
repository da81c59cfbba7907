#!/bin/bash
# vLLM without a GPU: PyPI's wheel without its CUDA dependencies, and vllm_cpu_shim.py in place of its kernels.
# PyPI's own torch is a CUDA build of several GB, which also works; point pip at a CPU build to save the download.
. "$(dirname "$0")/common.sh"
VLLM=vllm==0.33.0
TORCH=torch==2.13.0
prefix=$TOOLS/vllm

if [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$VLLM $TORCH" ]; then
    rm -rf "$prefix"
    "$UV" venv -q --no-project --seed --python 3.11 "$prefix"
    # pip and not uv, since only pip reads the configuration that may offer that CPU build.
    "$prefix/bin/pip" install -q --no-compile --no-deps "$TORCH"
    "$UV" pip install -q -p "$prefix" --no-deps "$VLLM"
    # The wheel lists what every platform needs first, up to numba, and CUDA's libraries after that.
    sed -n '/extra ==/d; s/^Requires-Dist: //p' "$prefix"/lib/*/site-packages/vllm-*.dist-info/METADATA |
        sed '/^numba/q' >"$prefix/requirements.txt"
    "$UV" pip install -q -p "$prefix" "$TORCH" -r "$prefix/requirements.txt"
    "$prefix/bin/python" - "$prefix/model" <<'PYTHON'
import sys
from huggingface_hub import snapshot_download

files = ["*.json", "merges.txt", "model.safetensors"]
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files, local_dir=sys.argv[1])
PYTHON
    echo "$VLLM $TORCH" >"$prefix/.installed"
fi
cp .ci/install/vllm_cpu_shim.py "$prefix"/lib/python3.11/site-packages/
