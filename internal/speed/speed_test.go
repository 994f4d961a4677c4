package speed

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"testing"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/sqlite"
)

var quiet = subscriber.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))

func embedded(b *testing.B) *sqlite.Store {
	return closing(b, sqlite.New(filepath.Join(b.TempDir(), "state.db")))
}

func closing[T interface{ Close() error }](b *testing.B, c T) T {
	b.Cleanup(func() { expect.NoError(b, c.Close()) })
	return c
}

// together calls do n times from 64 goroutines.
func together(b *testing.B, n int, do func(i int) error) {
	var wg sync.WaitGroup
	for first := range 64 {
		wg.Go(func() {
			for i := first; i < n && !b.Failed(); i += 64 {
				expect.Equal(b, "error", do(i), nil)
			}
		})
	}
	wg.Wait()
}

func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
}

// watchMemory returns a function that reports the peak since now, on Linux.
func watchMemory(b *testing.B) func() {
	debug.FreeOSMemory()
	if os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) != nil {
		return func() {}
	}
	return func() {
		status, _ := os.ReadFile("/proc/self/status")
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		var kib float64
		_, err := fmt.Sscan(rest, &kib)
		expect.NoError(b, err)
		report(b, kib/1024, "peak-MiB")
	}
}

func echo(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
	return subscriber.Message{Body: req.Body}, nil
}
