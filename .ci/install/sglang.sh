#!/bin/bash
# SGLang without a GPU: PyPI's wheel without its CUDA dependencies. It then runs on plain PyTorch operators,
# and sglang_cpu_shim.py stands in for its compiled kernels.
. "$(dirname "$0")/common.sh"
SGLANG=sglang==1.0.1
TORCH="torch==2.13.0 torchvision"
prefix=$TOOLS/sglang

if [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$SGLANG $TORCH" ]; then
    rm -rf "$prefix"
    "$UV" venv -q --no-project --seed --python 3.11 "$prefix"
    # pip and not uv, since only pip reads the configuration that may offer a CPU build of torch.
    "$prefix/bin/pip" install -q --no-compile $TORCH
    "$UV" pip install -q -p "$prefix" --no-deps "$SGLANG"
    sed -n '/extra ==/d; s/^Requires-Dist: //p' "$prefix"/lib/*/site-packages/sglang-*.dist-info/METADATA |
        grep -vE '^(cuda|flashinfer|humming|nvidia-(cutlass|mathdx)|nvshmem|quack|sgl|tilelang|tml|torch|modelscope|datasets|py-spy|outlines)' \
            >"$prefix/requirements.txt"
    "$UV" pip install -q -p "$prefix" -r "$prefix/requirements.txt" dill \
        opentelemetry-sdk opentelemetry-exporter-otlp
    # torchvision's operators do not load beside a CPU build of torch, and a text model needs none of them.
    : >"$prefix/lib/python3.11/site-packages/torchvision/_meta_registrations.py"
    "$prefix/bin/python" - "$prefix/model" <<'PYTHON'
import sys
from huggingface_hub import snapshot_download

files = ["*.json", "merges.txt", "model.safetensors"]
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files, ignore_patterns="onnx/*", local_dir=sys.argv[1])
PYTHON
    echo "$SGLANG $TORCH" >"$prefix/.installed"
fi
cp .ci/install/sglang_cpu_shim.py "$prefix"/lib/python3.11/site-packages/sgl_kernel.py
