# Exit code 66 is unrecoverable: there is no retry, and the release is undone.
if grep -q broken live; then
	echo "$(cat live) is unhealthy" >&2
	exit 66
fi
