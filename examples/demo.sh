# Shared by the demos. It runs the daemon on config.jsonnet beside the demo, in a
# throwaway directory, and builds the command unless it is installed.
set -eu
example=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if ! command -v simplemq-subscriber >/dev/null; then
	go build -C "$example/../.." -o "$work" ./cmd/simplemq-subscriber
	PATH=$work:$PATH
fi
cd "$work"
export SIMPLEMQ_SUBSCRIBER_CONFIG="$example/config.jsonnet"

simplemq-subscriber run 2>daemon.log &
daemon=$!
trap 'kill $daemon; wait; rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

# await_run ID TEXT waits until `runs show` says TEXT of a run.
await_run() {
	until simplemq-subscriber runs show "$1" | grep -q "$2"; do
		kill -0 $daemon || { cat daemon.log >&2; exit 1; }
		sleep 0.1
	done
}
