#!/bin/bash
# Two coding agents, Codex CLI and OpenCode, from their makers' npm packages.
. "$(dirname "$0")/common.sh"
PACKAGES="@openai/codex@0.177.3 opencode-ai@1.19.5"
if [ "$(cat "$TOOLS/agents/.installed" 2>/dev/null)" != "$PACKAGES" ]; then
    command -v npm >/dev/null || apt_install npm
    # shellcheck disable=SC2086
    npm install --global --prefix "$TOOLS/agents" --no-audit --no-fund --no-update-notifier --loglevel error $PACKAGES
    echo "$PACKAGES" >"$TOOLS/agents/.installed"
fi
