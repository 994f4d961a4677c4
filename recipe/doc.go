// Package recipe chains small steps into durable runs, which can wait, be undone and keep an order.
//
// A [Recipe] lists steps: Go functions ([Do], [Step]), commands ([Command]),
// sleeps ([Sleep]) and waits for a signal ([Await]). [Of] makes one that knows
// the type of its input. An [Engine] starts runs of it, keeps them in a store,
// and checkpoints each step before the next begins. Engines on one store are one cluster.
//
// # The message
//
// A run's message is its input, a JSON object, plus data, a list to which each
// step appends what it returns. It may grow to [MaxMessage].
//
// # Failures
//
// A step that fails or panics is retried with exponential backoff. It can instead
// return [subscriber.Reject], [subscriber.RetryAfter] or [subscriber.Unrecoverable].
// When it has failed for good, the steps that have an undo are undone, last first,
// and the run is [Failed], as it is after its unrecoverable handler. With neither, it is
// [Dead], and stays in the store until it is resent from the step that failed, cancelled or purged.
//
// A step can run more than once: its worker may die before the checkpoint. Pass
// [Run.IdempotencyKey] to whatever must not happen twice, or use [Transact].
//
// # Other runs
//
// A step starts other runs by appending [Sequence], or by being an [Each]: then
// this run waits for them, and goes on once. A [Schedule] starts runs by the clock.
package recipe
