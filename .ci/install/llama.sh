#!/bin/bash
# llama.cpp's server, and SmolLM2-135M-Instruct converted for it.
. "$(dirname "$0")/common.sh"
conda_install llama 'llama.cpp=*=cpu*'
model=$TOOLS/smollm2-135m-instruct-q8_0.gguf
if [ ! -f "$model" ]; then
    rm -f "$model.part" "$model.unavailable"
    "$UV" run -q --no-project --with gguf --with huggingface_hub python .ci/install/smollm2_to_gguf.py "$model.part"
    [ -f "$model.unavailable" ] || mv "$model.part" "$model"
fi
