package logwriter_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/logwriter"
)

func asJSON(w io.Writer) slog.Handler { return slog.NewJSONHandler(w, nil) }

// A reader calls before ahead of each write, and takes the write unless that fails.
type reader struct {
	before func() error
	got    bytes.Buffer
}

func (r *reader) Write(p []byte) (int, error) {
	if err := r.before(); err != nil {
		return 0, err
	}
	return r.got.Write(p)
}

// tally returns the numbers of the lines that arrived, and how many were reported as dropped.
func (r *reader) tally(t *testing.T) (numbers []int, dropped int) {
	for line := range bytes.Lines(r.got.Bytes()) {
		var record struct {
			N       *int
			Dropped int
		}
		expect.NoError(t, json.Unmarshal(line, &record))
		dropped += record.Dropped
		if record.N != nil {
			numbers = append(numbers, *record.N)
		}
	}
	return numbers, dropped
}

func TestSlowReaderLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &reader{before: func() error { time.Sleep(20 * time.Millisecond); return nil }}
		w := logwriter.New(r, asJSON)
		start := time.Now()
		var want []int
		for n := range 10_000 {
			w.Logger().Info("line", "n", n)
			want = append(want, n)
		}
		expect.Equal(t, "time spent logging", time.Since(start), 0)
		expect.NoError(t, w.Close())
		numbers, dropped := r.tally(t)
		expect.Equal(t, "lines", numbers, want)
		expect.Equal(t, "dropped", dropped, 0)
	})
}

func TestStalledReaderIsToldWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		r := &reader{before: func() error { <-resume; return nil }}
		w := logwriter.New(r, asJSON)
		padding := strings.Repeat(" ", 100_000)
		for n := range 200 {
			fmt.Fprintf(w, "{\"n\":%d}%s\n", n, padding)
		}
		close(resume)
		expect.NoError(t, w.Close())
		numbers, dropped := r.tally(t)
		expect.Between(t, "lines kept", len(numbers), 160, 170)
		expect.Equal(t, "lines kept or reported", len(numbers)+dropped, 200)
	})
}

func TestFailedWritesAreReportedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var back atomic.Bool
		r := &reader{before: func() error {
			if !back.Load() {
				return io.ErrClosedPipe
			}
			return nil
		}}
		w := logwriter.New(r, asJSON)
		w.Logger().Info("line", "n", 1)
		w.Logger().Info("line", "n", 2)
		synctest.Wait()
		back.Store(true)
		w.Logger().Info("line", "n", 3)
		expect.NoError(t, w.Close())
		numbers, dropped := r.tally(t)
		expect.Equal(t, "lines", numbers, []int{3})
		expect.Equal(t, "dropped", dropped, 2)
	})
}

func TestCloseIsBounded(t *testing.T) {
	for pace, want := range map[time.Duration]time.Duration{time.Hour: 2 * time.Second, 700 * time.Millisecond: 15 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			ended := make(chan struct{})
			defer close(ended)
			w := logwriter.New(&reader{before: func() error {
				select {
				case <-time.After(pace):
				case <-ended:
				}
				return nil
			}}, asJSON)
			for range 100 {
				w.Logger().Info(strings.Repeat("x", 4000))
			}
			start := time.Now()
			expect.NoError(t, w.Close())
			expect.Equal(t, "time to close", time.Since(start), want)
		})
	}
}
