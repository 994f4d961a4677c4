package config

const (
	commandAsList    = "write the program and each argument apart, as in ['tr', 'a-z', 'A-Z'], or use a shell: ['sh', '-c', '…']"
	optionalInAwait  = "write await: { timeout: '1d', optional: true }"
	awaitAsObject    = "write await: {} or await: { timeout: '1d' }; the signal has the step's name"
	timeZoneSpelling = "write time_zone"
)

// Hints says what to write in place of mqsubscriber's keys, and of common slips.
var Hints = map[string]string{
	"rabbitmq":           "remove it, and write type: 'rabbitmq', url: 'amqp://…' in request, and in response if there is one; calls have no timeout to set",
	"simplemq.timeout":   "remove it: a call that hangs is given up after 10s and tried again",
	"drop_unmatched":     "remove it to keep unmatched messages as dead letters, or write dead_letter: { discard: true } to drop them",
	"max_response_chain": "remove it: no handler takes its own response, and other handlers may",

	"handlers.circuit_breaker": "write retry: { max_attempts: N } for max_errors: N, with no ttl; the message then becomes a dead letter",

	"handlers.command":           commandAsList,
	"recipes.steps.command":      commandAsList,
	"recipes.steps.undo":         "write undo: { command: ['./refund'] }",
	"recipes.steps.undo.command": commandAsList,
	"triggers.command":           commandAsList,

	"recipes.steps.await":    awaitAsObject,
	"recipes.steps.optional": optionalInAwait,
	"schedules.timezone":     timeZoneSpelling,
	"schedules.tz":           timeZoneSpelling,
}
