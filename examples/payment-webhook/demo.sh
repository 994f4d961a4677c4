# Starts an order, and plays Stripe: first with a wrong signature, and then with the right one. It needs curl and openssl.
export STRIPE_SECRET=whsec_demo_only
. "$(dirname "$0")/../demo.sh"

# post SECRET signs an event as Stripe does, and prints the answer's status.
post() {
	event='{"id":"evt_1","type":"payment_intent.succeeded","data":{"object":{"amount":4200,"metadata":{"order":"order-17"}}}}'
	now=$(date +%s)
	signature=$(printf %s "$now.$event" | openssl dgst -sha256 -hmac "$1" | sed 's/.* //')
	curl -sS --noproxy '*' -o /dev/null -w '%{http_code}' -H "Stripe-Signature: t=$now,v1=$signature" \
		--data-binary "$event" "http://127.0.0.1:${PORT:-8080}/hooks/stripe"
}

simplemq-subscriber start order --id order-17 '{"item": "teapot"}' >/dev/null
await_run order-17 'the signal paid'
echo "order-17 waits for its payment"
echo "a forged webhook: $(post guess)"
echo "Stripe's webhook: $(post $STRIPE_SECRET)"
simplemq-subscriber start order --id order-17 --wait '{"item": "teapot"}'
