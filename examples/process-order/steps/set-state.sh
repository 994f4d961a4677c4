printf '{"type": "state", "state": "%s"}\n' "$1"
