#!/usr/bin/env bash
# Builds Treadle, installing what is missing, and runs it with these arguments; with none it asks a question.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/build.sh" treadle
(($#)) || set -- generate --prompt "In two sentences, how does a loom work?"
exec "$build/treadle" "$@"
