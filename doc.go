// Package subscriber runs work from a queue: it receives messages, passes each
// to the first handler that matches, responds, and deletes it.
//
// A [Handler] is a Go function or a command ([Exec]). Both take the same path
// and the same options. Package recipe chains handlers into durable runs.
//
// # Back ends
//
// Queues and stores are values from packages of their own: simplemq, sqlite,
// rabbitmq, postgres, and gcp/pubsub, gcp/cloudtasks and gcp/firestore. A
// program links only those it imports.
//
// # Delivery
//
// A message leaves its queue only when it is handled, or when a copy is safe as
// a dead letter. It stays held from receipt until then, however long its
// handler takes. Delivery is at least once, so handlers should be idempotent.
//
// # Order
//
// A handler runs one message at a time, in queue order, unless it has
// [MaxConcurrency]. With [Key] it runs many at once, and those of one key in order.
//
// # Failures
//
// What follows a handler's error depends on its options:
//
//   - With [Retries], the message is tried again with backoff, and after the
//     last attempt it is a dead letter.
//   - Otherwise, with [Respond], the caller gets an error response and the message is deleted.
//   - With neither, the message stays on its queue and is delivered again.
//
// [Reject] makes it a dead letter at once, and [RetryAfter] always asks for another attempt.
package subscriber
