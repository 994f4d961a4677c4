# Deploys a good version and a broken one, approves both, and shows what is live.
. "$(dirname "$0")/../demo.sh"

for version in v1 v2-broken; do
	simplemq-subscriber start deploy --id "$version" "{\"version\": \"$version\"}" >/dev/null
	await_run "$version" 'the signal approved'
	echo "$version is built, and waits for an approval"
	simplemq-subscriber signal "$version" approved '{"by": "ops"}'
	# A second start with the same ID is the same run, so this only waits for it.
	simplemq-subscriber start deploy --id "$version" --wait "{\"version\": \"$version\"}" >/dev/null || echo "$version has failed"
	echo "live: $(cat live)"
done
