package bench

import (
	"encoding/json"
	"flag"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/testenv"
)

var (
	rounds  = flag.Int("rounds", 3, "how many rounds each contestant runs")
	only    = flag.String("only", "", "run only this `contestant`: ours, river, dbos, graphile or jetstream")
	profile = flag.String("profile", "", "write a CPU profile of the timed part of our last round to `file`")
	scale   = flag.Float64("scale", 1, "multiply the number of jobs, runs and children by this")
	hold    = flag.Duration("hold", 0, "run the workloads with a held transaction, and hold it for this long")
)

func BenchmarkPeers(b *testing.B) {
	if _, known := contestants[*only]; *only != "" && !known {
		b.Fatalf("-only %s: the contestants are %v", *only, slices.Sorted(maps.Keys(contestants)))
	}
	if *rounds < 1 || *scale <= 0 {
		b.Fatalf("-rounds %d and -scale %v must both be above 0", *rounds, *scale)
	}
	for _, w := range workloads {
		if !w.held || *hold > 0 {
			b.Run(w.name, func(b *testing.B) { report(b, w, compete(b, w)) })
		}
	}
}

// entrants returns the contestants that can take part in a workload here.
func entrants(b *testing.B, w workload) (names []string) {
	for _, name := range append([]string{us}, w.peers...) {
		if *only != "" && name != *only {
			continue
		}
		if installed := contestants[name].installed; installed != nil {
			if err := installed(); err != nil {
				b.Logf("%s is skipped: %v", name, err)
				continue
			}
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		b.Skipf("%s takes no part in this workload", *only)
	}
	if peerDriverWarning != "" && !w.postgres {
		b.Log(peerDriverWarning)
	}
	return names
}

// compete returns the results of each contestant's rounds.
func compete(b *testing.B, w workload) map[string][]result {
	names := entrants(b, w)
	var server *testenv.PostgresServer
	if w.postgres {
		server = testenv.Postgres(b)
	}
	n := *rounds
	if w.held {
		n = 1 // which has many passes
	}
	results := map[string][]result{}
	for range n {
		for _, name := range names {
			results[name] = append(results[name], spawn(b, w, name, server))
		}
		// Rounds of a peer that is well behind another would only make the benchmark longer.
		names = slices.DeleteFunc(names, func(name string) bool {
			reported := name == us || name == "dbos" && w.againstDBOS
			return !reported && median(results[name]).Time > bestPeer(results)*5/4
		})
	}
	return results
}

// spawn has a copy of this program play one round, on a new database.
func spawn(b *testing.B, w workload, contestant string, server *testenv.PostgresServer) (r result) {
	database, remove := newDatabase(b, server)
	defer remove()
	t := task{Workload: w.name, Contestant: contestant, Database: database, Direct: database, Scale: *scale}
	if w.delay > 0 {
		t.Database = delayed(b, database, w.delay)
	}
	if w.held {
		t.Hold = *hold
	}
	if contestant == us {
		t.Profile = *profile
	}
	cmd, err := t.command(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &r)
	}
	if err != nil {
		b.Fatalf("%s: %v", contestant, err)
	}
	return r
}

func report(b *testing.B, w workload, results map[string][]result) {
	b.ReportMetric(0, "ns/op") // hides it, since it would time the set-up and the peers too
	for _, name := range slices.Sorted(maps.Keys(results)) {
		middle := median(results[name])
		b.ReportMetric(w.kind.figure(middle), name+"-"+w.kind.unit)
		if middle.Baseline > 0 {
			b.ReportMetric(100*middle.Baseline.Seconds()/middle.Time.Seconds(), name+"-%-of-"+w.baselineName)
		}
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
	steps := float64(ours.Steps)
	b.ReportMetric(float64(ours.Commits)/steps, "commits/step")
	if ours.ServerCPU > 0 {
		b.ReportMetric(float64(ours.ServerCPU.Microseconds())/steps, "db-cpu-us/step")
	}
	if ours.Syncs > 0 {
		b.ReportMetric(ours.Syncs.Seconds()*1000, "syncs-ms")
	}
	if ours.PeakBytes > 0 && w.kind != sharing {
		b.ReportMetric(float64(ours.PeakBytes)/1e6, "peak-MB")
	}
	if len(results) > 1 {
		b.ReportMetric(bestPeer(results).Seconds()/ours.Time.Seconds(), "x-peer")
	}
	if w.againstDBOS && len(results["dbos"]) > 0 {
		b.ReportMetric(median(results["dbos"]).Time.Seconds()/ours.Time.Seconds(), "x-dbos")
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
