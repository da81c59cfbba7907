#!/bin/bash
# The `names` extra, and the one model that it downloads on first use.
. "$(dirname "$0")/common.sh"
./run.sh --extra names tracetap scrub --names </dev/null
