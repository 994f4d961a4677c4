# The run's message is on stdin. A real script would read it with jq.
set -eu
version=$(sed 's/.*"version":"\([^"]*\)".*/\1/')
mkdir -p builds
echo "$version" >"builds/$SIMPLEMQ_RUN_ID"
echo "built $version"
