// Package recipe chains small steps into durable runs, as b0rker's sequences do.
//
// A [Recipe] lists steps, which are Go functions ([Step]) or commands
// ([Command]). An [Engine] starts runs of it, keeps them in a store, and
// checkpoints each step before the next begins. Engines on one store are one cluster.
//
// # The message
//
// A run's message is its input, a JSON object, plus data, a list to which each
// step appends what it returns. It may grow to [MaxMessage].
//
// # Outcomes
//
// A step that fails or panics is retried with exponential backoff, and after
// its last attempt the run is dead. It can instead return [subscriber.Reject],
// [subscriber.RetryAfter] or [subscriber.Unrecoverable]. A dead run stays in
// the store until it is resent from the step that failed, cancelled or purged.
//
// A step can run more than once: its worker may die before the checkpoint. Pass
// [Run.IdempotencyKey] to whatever must not happen twice.
//
// # Other runs
//
// A step starts other runs by appending [Sequence], or by being an [Each]: then
// this run waits for them, and goes on once.
package recipe
