#!/bin/sh
# Fills a store with release ee94b0a, working in the current directory, which must be empty.
# Usage: make.sh BINARY CRASH, where CRASH is crash.go built in a checkout of that release.
set -eu
binary=$1 crash=$2
export SIMPLEMQ_SUBSCRIBER_CONFIG="$(dirname "$0")/config.jsonnet"
until_called() { until grep -qs "^$1" calls; do sleep 0.1; done; }

"$binary" run 2>log &
daemon=$!
"$binary" start plain --id done --wait '{"order": 17, "price": 1.50}'
"$binary" start rescued --id rescued --wait '{}'
"$binary" start rejecting --id dead --correlation-id correlation-1 '{}'
"$binary" start flaky --id backoff '{}'
"$binary" start parent --id waiting '{}'
"$binary" start plain --id delayed --delay 1m '{}'
"$binary" start plain --id cancelled --delay 1m '{}'
"$binary" runs cancel cancelled
"$binary" send -H job=flaky retrying
"$binary" send -H job=picky rejected
printf '\377\000unmatched' | "$binary" send -H job=misspelt -
"$binary" send -H job=asked -H idempotency-key=asked -H rabbitmq.reply_to=caller -H rabbitmq.correlation_id=c-1 '{}'
"$binary" send -H job=answered -H idempotency-key=unanswered -H rabbitmq.reply_to=caller -H rabbitmq.correlation_id=c-2 '{}'
"$binary" start hanging --id leased '{}'
until_called 'leased middle'
until_called 'asked middle'
until_called 'unanswered middle'
sleep 2
hung=$(pgrep -P $daemon)
kill -9 $daemon $hung

touch release
"$binary" start wide --id fanning-out --delay 4s '{}'
"$crash" "$SIMPLEMQ_SUBSCRIBER_CONFIG" 2>>log

"$binary" start plain --id new '{}'
"$binary" send -H job=echo one
"$binary" send -H job=echo -H note='två' two
printf '\377\000three' | "$binary" send -H job=echo -
head -c 20000 /dev/zero | tr '\0' x | "$binary" send -H job=echo -

# The local SimpleMQ server exists only for SQLite.
[ -e format1.db ] || exit 0
"$binary" serve --db format1.db --api-key key --listen 127.0.0.1:18931 2>>log &
call() { curl -fsS --noproxy '*' --retry 5 --retry-connrefused -H 'Authorization: Bearer key' "$@"; }
url=http://127.0.0.1:18931/v1/queues/served/messages
call $url -d '{"content": "ZXh0ZW5kZWQ="}'
call $url -d '{"content": "NotBase64"}'
call -X PUT "$url/$(call $url | sed 's/.*"id":"\([^"]*\)".*/\1/')"
kill $!
wait
