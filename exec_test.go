//go:build unix

package subscriber_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
	"github.com/subscriber/subscriber/subscribertest"
)

func shell(t *testing.T, script string) *subscriber.Exec {
	e := &subscriber.Exec{Command: []string{"sh", "-c", script}, Dir: t.TempDir()}
	t.Cleanup(e.Stop)
	return e
}

func attempt(ctx context.Context, h subscriber.Handler, body string) (string, error) {
	result, err := h.Handle(ctx, &request{Message: message{Body: []byte(body)}, ID: "id-1", Attempt: 2, MaxOutput: 3 << 20, Log: slog.New(slog.DiscardHandler)})
	return string(result.Body), err
}

// written waits for a command to write a file in its directory.
func written(t *testing.T, e *subscriber.Exec, name string) (content string) {
	subscribertest.Eventually(t, name+" is written", func() bool {
		data, _ := os.ReadFile(filepath.Join(e.Dir, name))
		content = strings.TrimSpace(string(data))
		return content != ""
	})
	return content
}

func TestExecPassesBodiesOfAnySize(t *testing.T) {
	for _, body := range []string{"", "\x00\xff\n", strings.Repeat("0123456789", 300_000)} {
		got, err := attempt(t.Context(), shell(t, "cat"), body)
		expect.NoError(t, err)
		expect.Equal(t, "output", got, body)
		_, err = attempt(t.Context(), shell(t, "true"), body) // it need not be read
		expect.NoError(t, err)
	}
}

func TestExecEnvironment(t *testing.T) {
	t.Setenv("AWS_REGION", "tokyo")
	t.Setenv("LC_TIME", "C")
	t.Setenv("REQUEST_API_KEY", "private")
	e := shell(t, "env")
	e.Env, e.InheritEnv = headers{"MODE": "live"}, []string{"AWS_*"}
	response, err := subscribertest.Handle(t, e, message{Headers: headers{"rabbitmq.header.x-note": "a=b $(c)"}})
	expect.NoError(t, err)
	expect.Contains(t, string(response.Body), "AWS_REGION=tokyo", "LC_TIME=C", "MODE=live", "PATH=", "SIMPLEMQ_ATTEMPT=1", "SIMPLEMQ_MESSAGE_ID=",
		"SIMPLEMQ_HEADER_RABBITMQ_HEADER_X_NOTE=a=b $(c)")
	expect.Lacks(t, string(response.Body), "private")
}

func TestExecRejectsHeadersThatCannotBePassed(t *testing.T) {
	for _, h := range []headers{{"bad": "a\x00b"}, {"bad=": "x"}, {"bad": strings.Repeat("x", 140_000)}} {
		response, err := subscribertest.Handle(t, shell(t, "true"), message{Headers: h})
		expect.Is(t, err, subscriber.ErrRejected)
		expect.Contains(t, string(response.Body), `header "bad`, "cannot be passed")
	}
}

func TestExecOutcomes(t *testing.T) {
	e := shell(t, `echo why >&2; eval "$(cat)"`)
	e.ExitCodes = subscriber.ExitCodes{Reject: new(65), Unrecoverable: new(66), NoResponse: new(99)}
	for script, want := range map[string]error{"exit 65": subscriber.ErrRejected, "exit 66": subscriber.ErrUnrecoverable, "exit 99": subscriber.ErrNoResponse} {
		_, err := attempt(t.Context(), e, script)
		expect.Is(t, err, want)
	}
	for script, want := range map[string][2]string{"exit 75": {"75", "why\n"}, "kill -9 $$": {"-1", "why\nsignal: killed"}} {
		response, err := subscribertest.Handle(t, e, message{Body: []byte(script)})
		expect.Equal(t, "rejected", errors.Is(err, subscriber.ErrRejected), false)
		expect.Equal(t, script, [2]string{response.Headers["x-exit-code"], string(response.Body)}, want)
	}
}

func TestExecMemoryIsBounded(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := attempt(t.Context(), shell(t, "head -c 200000000 /dev/zero; head -c 200000000 /dev/zero >&2"), "")
	runtime.ReadMemStats(&after)
	expect.Is(t, err, subscriber.ErrTooLarge)
	expect.Between(t, "MiB allocated", (after.TotalAlloc-before.TotalAlloc)>>20, 0, 40)

	_, err = shell(t, "head -c 20000000 /dev/zero").Handle(t.Context(), &request{NoReply: true})
	expect.NoError(t, err) // output that nobody reads is never too large
}

func TestExecEndsTheWholeGroup(t *testing.T) {
	t.Parallel()
	e := shell(t, `(trap '' TERM; exec sleep 60) & trap 'echo term >signal; exit 0' TERM; sleep 0.1; echo $! >pid; wait`)
	ctx, cancel := context.WithCancelCause(t.Context())
	failed := make(chan error)
	go func() { _, err := attempt(ctx, e, ""); failed <- err }()
	pid, _ := strconv.Atoi(written(t, e, "pid"))
	cancel(errors.New("enough"))
	expect.Fails(t, <-failed, "enough") // although the command exited with 0
	written(t, e, "signal")
	subscribertest.Eventually(t, "the grandchild is gone", func() bool { return !testenv.Alive(pid) })
}

func TestExecLeavesABackgroundChildAlive(t *testing.T) {
	e := shell(t, `(until test -e go; do sleep 0.01; done; echo noise; echo noise >&2; echo alive >later) & printf launched`)
	got, err := attempt(t.Context(), e, "")
	expect.NoError(t, err)
	expect.Equal(t, "output", got, "launched")
	expect.NoError(t, os.WriteFile(filepath.Join(e.Dir, "go"), nil, 0o600))
	written(t, e, "later")
}

func TestPersistentProcessIsReusedAndReplaced(t *testing.T) {
	e := shell(t, `while read -r line; do case $line in
		*crash*) echo oops >&2; exit 3;;
		*noise*) echo hello there;;
		*twice*) printf '{"body":"a"}\n{"body":"b"}\n';;
		*empty*) echo '{}';;
		*other*) echo '{"id":"id-0","body":"a"}';;
		*flood*) yes | tr -d '\n';;
		*hang*) sleep 60;;
		*refuse*) echo '{"error":"no such order","exit_code":65}';;
		*) echo "{\"body\":\"$$\"}";;
	esac; done`)
	e.Persistent, e.ExitCodes.Reject = true, new(65)
	pid := func() string {
		got, err := attempt(t.Context(), e, "pid")
		expect.NoError(t, err)
		return got
	}
	first := pid()
	_, err := attempt(t.Context(), e, "refuse")
	expect.Is(t, err, subscriber.ErrRejected)
	expect.Equal(t, "process after an error answer", pid(), first)

	for body, cause := range map[string]string{
		"crash": "(exit status 3): oops", "noise": `it printed "hello there\n"`, "twice": "more than one line", "empty": `want "body" or "error"`,
		"other": "another message's", "flood": "too large", "hang": "deadline exceeded",
	} {
		before := pid()
		ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{true: 100 * time.Millisecond, false: time.Minute}[body == "hang"])
		_, err := attempt(ctx, e, body)
		cancel()
		expect.Fails(t, err, cause)
		expect.Equal(t, "process kept after "+body, pid() == before, false)
	}
}

func TestPersistentProcessThatRetiresFailsNoMessage(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells what a process has not read")
	}
	for _, retires := range []string{"exit", `echo '{"body":"stray"}'; sleep 5`} {
		e := shell(t, `read -r line; echo '{"body":"ok"}'; sleep 0.05; `+retires)
		e.Persistent = true
		for range 3 {
			got, err := attempt(t.Context(), e, "")
			expect.NoError(t, err)
			expect.Equal(t, "answer", got, "ok")
		}
	}
}

func TestExecMasksTheRequestsCredentials(t *testing.T) {
	response, _ := subscribertest.Handle(t, shell(t, `set -x; false "$SIMPLEMQ_HEADER_AUTHORIZATION"`), message{Headers: headers{"authorization": "Bearer 0123456789"}})
	expect.Contains(t, string(response.Body), "false", "********")
	expect.Lacks(t, string(response.Body), "0123456789")
}

func TestExampleWorkers(t *testing.T) {
	for program, script := range map[string]string{"python3": "upper.py", "node": "upper.js"} {
		t.Run(program, func(t *testing.T) {
			e := &subscriber.Exec{Command: []string{testenv.Program(t, program), "examples/persistent/" + script}, Persistent: true}
			defer e.Stop()
			for body, want := range map[string]string{"héllo\n\u2028": "HÉLLO\n\u2028", "": "", strings.Repeat("x", 500_000): strings.Repeat("X", 500_000)} {
				got, err := attempt(t.Context(), e, body)
				expect.NoError(t, err)
				expect.Equal(t, "output", got, want)
			}
			_, err := attempt(t.Context(), e, "\xff")
			expect.Fails(t, err, "not text")
		})
	}
}
