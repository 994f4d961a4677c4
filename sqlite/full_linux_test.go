package sqlite_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/uuid"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/sqlite"
	"github.com/subscriber/subscriber/store"
	"github.com/subscriber/subscriber/subscribertest"
)

// onSmallDisk runs a test in a process of its own, which alone sees a disk of 32 MiB at dir.
func onSmallDisk(t *testing.T, test func(dir string)) {
	const variable, unavailable = "SMALL_DISK", "cannot mount a small disk"
	if dir := os.Getenv(variable); dir != "" {
		if err := syscall.Mount("none", dir, "tmpfs", 0, "size=32m"); err != nil {
			t.Skip(unavailable, err)
		}
		test(dir)
		return
	}
	t.Parallel()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+t.TempDir())
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := child.CombinedOutput()
	if child.Process == nil || bytes.Contains(output, []byte(unavailable)) {
		t.Skipf("%s without user namespaces: %v\n%s", unavailable, err, output)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func messages(queue string, n, size int) []store.Write {
	writes := make([]store.Write, n)
	for i := range writes {
		writes[i].Record = store.Record{ID: uuid.Must(uuid.NewV7()).String(), Queue: queue, Data: make([]byte, size)}
	}
	return writes
}

// fillDisk takes what room there is, as another program would.
func fillDisk(t *testing.T, dir string) {
	expect.Is(t, os.WriteFile(filepath.Join(dir, uuid.NewString()), make([]byte, 32<<20), 0o600), syscall.ENOSPC)
}

// sendUntilRefused is one process, and returns how many messages it has stored.
func sendUntilRefused(t *testing.T, path string) (acked int) {
	s := sqlite.New(path)
	defer s.Close()
	for refused := false; !refused; {
		for _, err := range s.Write(t.Context(), messages("q", 100, 1000)...) {
			if err == nil {
				acked++
			} else {
				expect.Fails(t, err, path, "the disk is full")
				refused = true
			}
		}
	}
	return acked
}

func TestABacklogThatFillsTheDiskCanBeDrained(t *testing.T) {
	onSmallDisk(t, func(dir string) {
		path := filepath.Join(dir, "state.db")
		acked := 0
		for more := 1; more > 0; acked += more {
			more = sendUntilRefused(t, path)
		}
		expect.Between(t, "messages", acked, 12_000, 32_000)
		fillDisk(t, dir)
		producer, worker := open(t, path), open(t, path)
		expect.Fails(t, worker.Check(t.Context()), "the disk is full")
		expect.Fails(t, producer.Write(t.Context(), named("more"))[0], "the disk is full")

		for acked > 0 {
			requests := claim(t, worker, "q", 100)
			expect.Between(t, "requests", len(requests), 1, acked)
			put(t, worker, messages("responses", len(requests), 10)...)
			remove(t, worker, requests)
			acked -= len(requests)
		}
		subscribertest.Eventually(t, "there is room again", func() bool { return worker.Check(t.Context()) == nil })
		subscribertest.Eventually(t, "the producer goes on", func() bool { return producer.Write(t.Context(), named("more"))[0] == nil })
	})
}

func TestRecordsCanBeDeletedWhenOthersHaveFilledTheDisk(t *testing.T) {
	onSmallDisk(t, func(dir string) {
		path := filepath.Join(dir, "state.db")
		daemon := sqlite.New(path)
		put(t, daemon, messages("q", 3000, 1000)...)
		other := filepath.Join(dir, "other")
		expect.NoError(t, os.Mkdir(other, 0o700))
		for range 2 { // the first check empties the write-ahead log
			fillDisk(t, other)
			_ = daemon.Check(t.Context())
		}
		fillDisk(t, other)
		expect.Fails(t, daemon.Check(t.Context()), "the disk is full")
		remove(t, daemon, claim(t, daemon, "q", 1000))
		expect.NoError(t, os.RemoveAll(other))
		expect.NoError(t, daemon.Check(t.Context()))
		expect.NoError(t, daemon.Close())

		fillDisk(t, dir)
		command := open(t, path)
		for range 2 {
			records := claim(t, command, "q", 1000)
			expect.Equal(t, "records", len(records), 1000)
			remove(t, command, records)
		}
	})
}

// A quota fails a write with another error than a full disk does, and so does this limit.
func TestALogThatCannotGrowIsEmptied(t *testing.T) {
	onSmallDisk(t, func(dir string) {
		s := sqlite.New(filepath.Join(dir, "state.db"))
		defer s.Close()
		expect.NoError(t, s.Check(t.Context()))
		expect.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 300 << 10, Max: 300 << 10}))
		for _, w := range messages("q", 100, 1000) {
			expect.NoError(t, s.Write(t.Context(), w)[0])
		}
	})
}
