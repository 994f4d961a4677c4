package bench

import (
	"cmp"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/testenv"
)

var (
	rounds  = flag.Int("rounds", 3, "how many rounds each contestant runs")
	only    = flag.String("only", "", "run only this `contestant`: ours, river or dbos")
	profile = flag.String("profile", "", "write a CPU profile of the timed part of our last round to `file`")
)

const us = "ours"

// A contestant opens a system for each kind of work. It has nil for what it cannot do.
type contestant struct {
	queue                  func(*round) (queue, error)
	steps, latency, fanout func(*round) (runner, error)
}

var contestants = map[string]contestant{
	us:      {queue: ourQueue, steps: ourSteps, latency: ourSteps, fanout: ourFanout},
	"dbos":  {queue: dbosQueue, steps: dbosSteps, latency: dbosSteps, fanout: dbosFanout},
	"river": {queue: riverQueue, steps: riverSteps, latency: riverLatency}, // a join needs River Pro
}

func BenchmarkPeers(b *testing.B) {
	if _, known := contestants[*only]; *only != "" && !known {
		b.Fatalf("-only %s: the contestants are ours, river and dbos", *only)
	}
	if *rounds < 1 {
		b.Fatalf("-rounds %d: there must be at least one", *rounds)
	}
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) { report(b, w, compete(b, w)) })
	}
}

// compete returns the results of each contestant's rounds.
func compete(b *testing.B, w workload) map[string][]result {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(contestants)), func(name string) bool {
		return *only != "" && name != *only || !w.suits(contestants[name])
	})
	if len(names) == 0 {
		b.Skipf("%s cannot do this workload", *only)
	}
	var server *testenv.PostgresServer
	if w.postgres {
		server = testenv.Postgres(b)
	}
	results := map[string][]result{}
	for range *rounds {
		for _, name := range names {
			database, remove := newDatabase(b, server)
			t := task{Workload: w.name, Contestant: name, Database: database}
			if name == us {
				t.Profile = *profile
			}
			results[name] = append(results[name], spawn(b, t))
			remove()
		}
		// Rounds of a peer that is well behind another would only make the benchmark longer.
		names = slices.DeleteFunc(names, func(name string) bool {
			return name != us && median(results[name]).Time > bestPeer(results)*5/4
		})
	}
	return results
}

// spawn has a copy of this program play one round.
func spawn(b *testing.B, t task) (r result) {
	program, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	encoded, err := json.Marshal(t)
	if err != nil {
		b.Fatal(err)
	}
	cmd := exec.CommandContext(b.Context(), program)
	// DBOS's variables could connect it to its cloud.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DBOS") })
	cmd.Env = append(cmd.Env, taskVariable+"="+string(encoded))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &r)
	}
	if err != nil {
		b.Fatalf("%s: %v", t.Contestant, err)
	}
	return r
}

func report(b *testing.B, w workload, results map[string][]result) {
	b.ReportMetric(0, "ns/op") // hides it, since it would time the set-up and the peers too
	for _, name := range slices.Sorted(maps.Keys(results)) {
		b.ReportMetric(w.figure(median(results[name]).Time), name+"-"+w.unit)
		var times []time.Duration
		for _, r := range results[name] {
			times = append(times, r.Time.Round(time.Microsecond))
		}
		b.Logf("%s: %v", name, times)
	}
	if len(results[us]) == 0 {
		return
	}
	ours := median(results[us])
	b.ReportMetric(ours.CommitsPerStep, "commits/step")
	if ours.PeakBytes > 0 {
		b.ReportMetric(float64(ours.PeakBytes)/1e6, "peak-MB")
	}
	if len(results) > 1 {
		b.ReportMetric(bestPeer(results).Seconds()/ours.Time.Seconds(), "x-peer")
	}
}

func bestPeer(results map[string][]result) time.Duration {
	var times []time.Duration
	for name, r := range results {
		if name != us {
			times = append(times, median(r).Time)
		}
	}
	return slices.Min(times)
}

func median(results []result) result {
	return slices.SortedFunc(slices.Values(results), func(a, b result) int { return cmp.Compare(a.Time, b.Time) })[len(results)/2]
}
