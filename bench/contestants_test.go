package bench

// concurrency is how many jobs a Go contestant may have in hand.
const concurrency = 1000

const us = "ours"

// A contestant opens a system for each kind of work. It has nil for what no workload asks of it.
type contestant struct {
	queue                  func(*round) (queue, error)
	steps, latency, fanout func(*round) (runner, error)
	// installed says what is missing, if the contestant needs another program.
	installed func() error
}

var contestants = map[string]contestant{
	us:          {queue: ourQueue, steps: ourSteps, latency: ourSteps, fanout: ourFanout},
	"dbos":      {queue: dbosQueue, steps: dbosSteps, latency: dbosSteps, fanout: dbosFanout},
	"river":     {queue: riverQueue, steps: riverSteps, latency: riverLatency},
	"graphile":  {queue: graphileQueue, installed: graphileInstalled},
	"jetstream": {queue: jetStreamQueue},
}

// An input is what a run starts with.
type input struct {
	N    int    `json:"n"`
	Text string `json:"text,omitempty"`
}

// An output is what a step returns, if the workload has outputs.
type output struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// A system is a contestant that is open on a database.
type system interface {
	// finished asks the database how many jobs or runs have succeeded.
	finished() (int, error)
}

type queue interface {
	system
	// fill adds jobs while no worker is running.
	fill(bodies [][]byte) error
	// drain starts the workers, and returns when the ends of that many jobs are
	// committed. Then stop ends what is left of the workers, off the clock.
	drain(jobs int) (stop func() error, err error)
}

// A runner has its workers running.
type runner interface {
	system
	// start returns once a run is committed, and wait once its end is.
	start(in input) (wait func() error, err error)
}

func nothing() error { return nil }
