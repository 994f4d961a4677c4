# SIMPLEMQ_UNDO_KEY is the idempotency key of the release. That may have failed before it changed anything.
set -eu
previous="builds/before-$SIMPLEMQ_UNDO_KEY"
if test -e "$previous"; then
	cp "$previous" live
fi
echo "rolled back to $(cat live)"
