#!/bin/bash
# LiteLLM's proxy, in an environment of its own. Only the benchmark needs it.
. "$(dirname "$0")/common.sh"
if [ ! -f "$TOOLS/litellm/.installed" ]; then
    "$UV" venv -q --clear --python 3.13 "$TOOLS/litellm"
    "$UV" pip install -q --python "$TOOLS/litellm" 'litellm[proxy]>=1.108,<2'
    touch "$TOOLS/litellm/.installed"
fi
