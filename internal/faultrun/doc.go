// Package faultrun has only tests. They run three worker processes on SimpleMQ,
// RabbitMQ and PostgreSQL, all on loopback, and break things under them. The
// verdict rests on journals that the workers append to and on the response and
// dead-letter queues. The stores must agree with those.
//
//	go test ./internal/faultrun                                  # the short form
//	go test ./internal/faultrun -v -run 'Faults$' -full -seed 7  # 50,000 messages, 5,000 runs
//	go test ./internal/faultrun -v -run 'Soak$' -soak 10m -timeout 20m
//
// The seed fixes the jobs, the order of the faults and the dice of the queue's
// failures, but not the scheduling. With -artifacts, the journals and the
// workers' logs are kept.
package faultrun
