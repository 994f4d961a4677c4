#!/bin/sh
# Builds static archives for Linux, macOS and Windows, and Debian packages, into dist/.
#
#   packaging/build.sh [OS/ARCH]...
#
# The version is $VERSION, or else what git says of the checkout, or else "devel".
set -eu
cd "$(dirname "$0")/.."
name=simplemq-subscriber
version=${VERSION:-$(git describe --tags --always --dirty --match 'v[0-9]*' || echo devel)}
deb_version=$(packaging/deb-version.sh "$version")
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir -p dist

# add_completion SHELL FILE runs a binary for this machine, since the package's may be for another.
add_completion() {
	[ -e "$work/host/$name" ] || CGO_ENABLED=0 go build -trimpath -o "$work/host/" ./cmd/$name
	mkdir -p "$(dirname "$2")"
	"$work/host/$name" completion "$1" >"$2"
}

build_deb() {
	root=$work/deb-$arch
	mkdir -p "$root/DEBIAN" "$root/usr/bin" "$root/lib/systemd/system" "$root/etc/$name" "$root/usr/share/doc/$name"
	cp "$1" "$root/usr/bin/"
	cp packaging/debian/$name.service "$root/lib/systemd/system/"
	cp packaging/debian/config.jsonnet packaging/debian/env "$root/etc/$name/"
	chmod 600 "$root/etc/$name/env"
	cp -R README.md docs ops/alerts.yml "$root/usr/share/doc/$name/"
	cp LICENSE "$root/usr/share/doc/$name/copyright"
	add_completion bash "$root/usr/share/bash-completion/completions/$name"
	add_completion zsh "$root/usr/share/zsh/vendor-completions/_$name"
	add_completion fish "$root/usr/share/fish/vendor_completions.d/$name.fish"
	cp packaging/debian/conffiles "$root/DEBIAN/"
	install -m 755 packaging/debian/postinst packaging/debian/prerm "$root/DEBIAN/"
	sed "s/@VERSION@/$deb_version/; s/@ARCH@/$arch/" packaging/debian/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" dist/
}

for target; do
	os=${target%/*} arch=${target#*/}
	folder=${name}_${version}_${os}_$arch
	mkdir "$work/$folder"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -o "$work/$folder/" \
		-ldflags "-s -w -X github.com/subscriber/subscriber/cli/slim.version=$version" ./cmd/$name
	cp -R README.md LICENSE docs ops/alerts.yml "$work/$folder/"
	tar -czf "dist/$folder.tar.gz" -C "$work" "$folder"
	echo "dist/$folder.tar.gz"
	if [ "$os" = linux ] && command -v dpkg-deb >/dev/null; then
		build_deb "$work/$folder/$name"
	elif [ "$os" = linux ]; then
		echo "no Debian package for $arch: dpkg-deb is not installed" >&2
	fi
done
