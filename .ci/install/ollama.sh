#!/bin/bash
# Ollama. The tests give it the model that llama.sh converts.
. "$(dirname "$0")/common.sh"
conda_install ollama 'ollama=*=cpu*'
.ci/install/llama.sh
