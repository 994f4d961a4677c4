#!/bin/sh
# Tries what users install, outside the checkout: the Debian package that build.sh
# has made, and the working tree, from a git URL, as a command and as a library.
set -eu
cd "$(dirname "$0")/.."
repo=$PWD
module=github.com/subscriber/subscriber
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# round_trip BINARY has the daemon answer a message, on the package's config.
round_trip() {
	"$1" --version
	"$1" run -c config.jsonnet &
	answer=$("$1" send -c config.jsonnet -H job=upper --wait hello) || true
	kill $!
	wait $!
	[ "$answer" = HELLO ]
}

# Each of these must sort after the one before, or apt would not upgrade to it.
before=0
for version in devel v1.0.0-beta.2 v1.0.0-rc1 v1.0.0-rc1-3-g1a2b3c4 v1.0.0-rc2 v1.0.0 v1.0.0-dirty v1.0.0-3-g1a2b3c4 v1.0.0-12-g0a2b3c4-dirty 1.0.1; do
	after=$("$repo/packaging/deb-version.sh" $version)
	dpkg --compare-versions "$before" lt "$after" || { echo "$after does not sort after $before" >&2; exit 1; }
	before=$after
done

for package in "$repo"/dist/*_"$(dpkg --print-architecture)".deb; do
	dpkg-deb --extract "$package" deb
done
echo "(import 'deb/etc/simplemq-subscriber/config.jsonnet') { store: { path: 'state.db' } }" >config.jsonnet
round_trip deb/usr/bin/simplemq-subscriber

# A repository of its own, since the checkout may be shallow or only an archive.
git init -q origin
tar -C "$repo" --exclude=./.git --exclude=./dist -cf - . | tar -C origin --no-same-owner -xf -
git -C origin add -A
git -C origin -c user.name=check -c user.email=check@example.com -c commit.gpgsign=false commit -qm check
commit=$(git -C origin rev-parse HEAD)

# Go fetches the module's path from there, and nothing else changes.
export GOPRIVATE=$module GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$work/origin.insteadOf" GIT_CONFIG_VALUE_0=https://$module
GOBIN=$work/bin go install "$module/cmd/simplemq-subscriber@$commit"
round_trip bin/simplemq-subscriber

mkdir program && cd program
go mod init example.com/program
go get "$module@$commit"
awk '/^```go/ { copy = 1; next } /^```/ && copy { exit } copy' "$repo/docs/library.md" >main.go
go mod tidy
[ "$(go run .)" = HELLO ]
echo "the package, the command and the library work"
