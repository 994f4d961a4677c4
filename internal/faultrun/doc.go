// Package faultrun has only tests. They run three worker processes on SimpleMQ,
// RabbitMQ and PostgreSQL, all on loopback, and break things under them. The
// verdict rests on journals that the workers append to, on the response and
// dead-letter queues, and on what the sender of each signal and cancel was told.
// The stores must agree with those.
//
//	go test ./internal/faultrun                                  # the short form
//	go test ./internal/faultrun -v -run 'Faults$' -full -seed 7  # 50,000 messages, 10,000 runs
//	go test ./internal/faultrun -v -run 'Soak$' -soak 10m -timeout 20m
//
// The seed fixes the jobs, the order of the faults and the dice of SimpleMQ's
// failures, but not the scheduling or which of the store's replies are lost. With
// -artifacts, the journals and the workers' logs are kept.
package faultrun
