// Package bench measures subscriber beside River and DBOS. It is a module of its
// own, so that the peers are no dependency of the library.
//
//	go test -C bench -run '^$' -bench Peers -benchtime 1x .
//
// Flags that follow the dot narrow it. This profiles our side of one workload:
//
//	go test -C bench -run '^$' -bench Peers/steps-sqlite -benchtime 1x . -only ours -profile /tmp/cpu.prof
//	go tool pprof -top /tmp/cpu.prof
//
// # Method
//
// A round is one contestant doing one workload, in a new process and on a new
// database. Contestants take turns, and each one's figure is the median of its
// rounds (-rounds). A peer that takes a quarter longer than the best peer gets
// no more rounds. x-peer is the best peer's time divided by ours.
//
// The clock starts once the schema exists, and stops when the caller knows that
// the last result is committed. A round fails unless each step had then run
// exactly once and the database has every run as finished.
//
// Every commit is synced: SQLite is in WAL mode with synchronous=FULL, and
// PostgreSQL has fsync and synchronous_commit on. All log warnings and errors only.
//
// On SQLite the peers use modernc.org/sqlite, the driver that DBOS comes with.
// With -tags stmtcache they use mattn/go-sqlite3 and its statement cache instead,
// which needs cgo and makes River's drain several times faster.
//
// commits/step counts our write transactions while the clock runs. peak-MB is our
// process's largest resident set until the clock stops, on Linux.
package bench
