// Package bench measures subscriber beside River, DBOS, graphile-worker and NATS
// JetStream. It is a module of its own, so that the peers are no dependency of the library.
//
//	npm ci --prefix bench/testdata/graphile  # once, with Node.js 22 or later
//	go test -C bench -run '^$' -bench Peers -benchtime 1x .
//
// A peer or a server that is not installed is skipped with a message. Flags follow
// the dot. -scale multiplies the number of jobs, runs and children. -hold adds
// the two workloads with a held transaction, which take that long for each contestant:
//
//	go test -C bench -run '^$' -bench Peers/held -benchtime 1x -timeout 30m . -hold 2m
//
// This profiles our side of one workload:
//
//	go test -C bench -run '^$' -bench Peers/steps-sqlite -benchtime 1x . -only ours -profile /tmp/cpu.prof
//	go tool pprof -top /tmp/cpu.prof
//
// # Workloads
//
//	queue-sqlite      drain 20,000 jobs of 200 bytes, embedded
//	queue-postgres    drain 100,000 of them
//	queue-large       drain 1,500 binary messages of 100 KB, embedded
//	steps-*           start 2,000 runs of 5 empty steps from 64 goroutines, and wait for them
//	latency-sqlite    the median time of one such run on an idle system
//	fanout-sqlite     one run that starts 2,000 children and waits for them
//	input-*           200 runs of 20 steps, with an input of 100 KB
//	output-*          100 runs of 100 steps, each of which returns 2 KB
//	*-2ms             on PostgreSQL, behind a proxy that adds 2 ms to each round trip
//	*-held            on PostgreSQL, while another connection holds a transaction open
//	four-workers      four processes work off 20,000 runs of 5 steps on one PostgreSQL
//
// All data is random, so it does not compress.
//
// # Method
//
// A round is one contestant doing one workload, in a new process and on a new
// database. Contestants take turns, and each one's figure is the median of its
// rounds (-rounds). A peer that takes a quarter longer than the best peer gets
// no more rounds, unless the workload reports a ratio to it.
//
// The clock starts once the schema exists and any backlog is stored and analyzed.
// It stops when the caller knows that the last result is committed. A round fails
// unless as many steps ran as there are, and the database has every run as finished.
//
// Every commit is synced: SQLite is in WAL mode with synchronous=FULL, PostgreSQL
// has fsync and synchronous_commit on, and JetStream has SyncAlways. None logs
// more than warnings and errors.
//
// A held workload is one round that repeats its work: three times plainly, and then
// for as long as the transaction is open. Its figure is the median of the repeats
// that end in the last quarter of that time.
//
// # Peers
//
// River and DBOS reach SQLite through mattn/go-sqlite3 with its statement cache.
// Without cgo they get modernc.org/sqlite, which is slower, and the output says so.
// They have 20 connections to PostgreSQL. Their queues run 1,000 jobs at once, as ours does.
//
// River commits a checkpoint after each step. It takes no part in fan-outs, whose
// join needs River Pro, nor in the output workloads, since its steps return nothing.
// DBOS takes no part in draining 100,000 jobs or large messages, which would take it long.
//
// graphile-worker runs 24 jobs at once, with a pool of 25, a local queue of 500 and
// batch delays of 0. JetStream is embedded, with a work-queue stream and 1,000 pending acks.
//
// # Figures
//
//	x-peer            the best peer's time divided by ours
//	x-dbos            the same for DBOS
//	%-of-plain        a contestant's rate with the held transaction, against its rate before
//	%-of-one-worker   the rate of four worker processes, against that of one
//	commits/step      our write transactions while the clock runs; on PostgreSQL one that creates records counts twice
//	db-cpu-us/step    the processor time of PostgreSQL's processes meanwhile, on Linux
//	syncs-ms          the time of a lone run's six syncs alone, each of one page, with no database
//	peak-MB           our process's largest resident set until the clock stops, on Linux
//
// A million divided by db-cpu-us/step is how many steps a second fill one core of the database.
package bench
