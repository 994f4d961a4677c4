# Try it with {"id": "order-17", "card": "expired"}.
if grep -q '"card":"expired"'; then
	echo 'the card has expired' >&2
	exit 66
fi
echo '{"type": "payment", "status": "collected"}'
