# The key is the same on every attempt, so a retry names the same invoice.
printf '{"type": "invoice", "id": "%s"}\n' "$SIMPLEMQ_IDEMPOTENCY_KEY"
