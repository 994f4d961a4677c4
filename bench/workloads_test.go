package bench

import "time"

// A workload is one row of the results.
type workload struct {
	name  string
	kind  *kind
	peers []string

	postgres bool          // or else the database is embedded
	delay    time.Duration // added to each round trip to PostgreSQL
	held     bool          // whether another connection holds a transaction open

	count        int // of jobs, runs or children, before -scale
	warmUp       int // runs before the clock starts
	steps        int // in a run
	inputBytes   int // of a job or a run
	outputBytes  int // of a step
	binary       bool
	againstDBOS  bool   // whether to report x-dbos
	baselineName string // of what the result is also compared with
}

// A kind is what workloads of any size have in common.
type kind struct {
	play   func(*round, contestant) error
	unit   string
	figure func(result) float64
}

var (
	draining = &kind{playQueue, "jobs/s", perSecond}
	stepping = &kind{playSteps, "steps/s", perSecond}
	waiting  = &kind{playLatency, "p50-ms", milliseconds}
	fanning  = &kind{playFanout, "ms", milliseconds}
	sharing  = &kind{playWorkers, "steps/s", perSecond}
)

func perSecond(r result) float64    { return float64(r.Steps) / r.Time.Seconds() }
func milliseconds(r result) float64 { return r.Time.Seconds() * 1000 }

const network = 2 * time.Millisecond

var (
	dbosOnly     = []string{"dbos"}
	riverAndDBOS = []string{"river", "dbos"}
	jobQueues    = []string{"river", "graphile"}
)

var workloads = []workload{
	{name: "queue-sqlite", kind: draining, count: 20_000, inputBytes: 200, peers: []string{"river", "dbos", "jetstream"}},
	{name: "queue-postgres", kind: draining, count: 100_000, inputBytes: 200, postgres: true, peers: jobQueues},
	{name: "queue-large", kind: draining, count: 1500, inputBytes: 100_000, binary: true, peers: []string{"river", "jetstream"}},

	{name: "steps-sqlite", kind: stepping, count: 2000, steps: 5, peers: riverAndDBOS},
	{name: "steps-postgres", kind: stepping, count: 2000, steps: 5, postgres: true, peers: riverAndDBOS},
	{name: "latency-sqlite", kind: waiting, count: 200, warmUp: 500, steps: 5, peers: riverAndDBOS},
	{name: "fanout-sqlite", kind: fanning, count: 2000, peers: dbosOnly},

	{name: "input-sqlite", kind: stepping, count: 200, steps: 20, inputBytes: 100_000, peers: riverAndDBOS, againstDBOS: true},
	{name: "input-postgres", kind: stepping, count: 200, steps: 20, inputBytes: 100_000, postgres: true, peers: riverAndDBOS, againstDBOS: true},
	{name: "output-sqlite", kind: stepping, count: 100, steps: 100, outputBytes: 2000, peers: dbosOnly, againstDBOS: true},
	{name: "output-postgres", kind: stepping, count: 100, steps: 100, outputBytes: 2000, postgres: true, peers: dbosOnly, againstDBOS: true},

	{name: "queue-2ms", kind: draining, count: 100_000, inputBytes: 200, postgres: true, delay: network, peers: jobQueues},
	{name: "steps-2ms", kind: stepping, count: 2000, steps: 5, postgres: true, delay: network, peers: riverAndDBOS},
	{name: "latency-2ms", kind: waiting, count: 50, warmUp: 25, steps: 5, postgres: true, delay: network, peers: riverAndDBOS},

	{name: "queue-held", kind: draining, count: 100_000, inputBytes: 200, postgres: true, held: true, peers: jobQueues, baselineName: "plain"},
	{name: "steps-held", kind: stepping, count: 2000, steps: 5, postgres: true, held: true, peers: riverAndDBOS, baselineName: "plain"},

	{name: "four-workers", kind: sharing, count: 20_000, steps: 5, postgres: true, baselineName: "one-worker"},
}
