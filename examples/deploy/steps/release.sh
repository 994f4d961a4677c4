# A retry has the same idempotency key, so it does not take its own release for the previous one.
set -eu
previous="builds/before-$SIMPLEMQ_IDEMPOTENCY_KEY"
touch live
test -e "$previous" || cp live "$previous"
cp "builds/$SIMPLEMQ_RUN_ID" live
echo "released $(cat live)"
