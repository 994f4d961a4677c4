#!/bin/sh
# Prints a version, as git describes it, in the form that dpkg sorts rightly:
# a prerelease (~rc1) before its release, and later commits (+3.gabcdef0) after their tag.
set -eu
case $1 in
v[0-9]* | [0-9]*.*)
	echo "${1#v}" | sed -E 's/-dirty$/+0.dirty/; s/-([0-9]+)-(g[0-9a-f]+)/+\1.\2/; s/^([0-9.]+)-/\1~/; s/-/./g'
	;;
*) echo "0.0.0+$1" | tr - . ;;
esac
