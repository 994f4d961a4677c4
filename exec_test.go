//go:build unix

package subscriber_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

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
	return attemptWith(ctx, h, body, slog.DiscardHandler)
}

func attemptWith(ctx context.Context, h subscriber.Handler, body string, log slog.Handler) (string, error) {
	result, err := h.Handle(ctx, &request{Message: message{Body: []byte(body)}, ID: "id-1", Attempt: 2, MaxOutput: 3 << 20, Log: slog.New(log)})
	return string(result.Body), err
}

// logged is attempt, and also returns what was logged meanwhile.
func logged(ctx context.Context, h subscriber.Handler, body string) (result, log string, err error) {
	var output lockedBuffer
	result, err = attemptWith(ctx, h, body, slog.NewTextHandler(&output, nil))
	output.mu.Lock()
	defer output.mu.Unlock()
	return result, output.text.String(), err
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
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
		"SIMPLEMQ_HEADER_RABBITMQ_HEADER_X_NOTE=a=b $(c)", "\nMQ_HEADER_RABBITMQ_HEADER_X_NOTE=a=b $(c)")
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
	t.Parallel()
	e := shell(t, `(until test -e go; do sleep 0.01; done; echo noise; echo noise >&2; echo alive >later) & printf launched`)
	got, err := attempt(t.Context(), e, "")
	expect.NoError(t, err)
	expect.Equal(t, "output", got, "launched")
	expect.NoError(t, os.WriteFile(filepath.Join(e.Dir, "go"), nil, 0o600))
	written(t, e, "later")
}

func TestExecMasksTheRequestsCredentials(t *testing.T) {
	response, _ := subscribertest.Handle(t, shell(t, `set -x; false "$SIMPLEMQ_HEADER_AUTHORIZATION"`), message{Headers: headers{"authorization": "Bearer 0123456789"}})
	expect.Contains(t, string(response.Body), "false", "********")
	expect.Lacks(t, string(response.Body), "0123456789")
}

func TestExecMasksSecretVariables(t *testing.T) {
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wJ4lrXUtnF7MIK8")
	t.Setenv("AWS_REGION", "ap-northeast-1")
	for name, script := range map[string]string{
		"stderr":          `set -x; : $AWS_SECRET_ACCESS_KEY $AWS_REGION $DB_PASS ${DB#*:*:}; false`,
		"stdout":          `echo $AWS_SECRET_ACCESS_KEY $AWS_REGION $DB_PASS; false`,
		"across each cut": `for n in $(seq 16370 16385); do printf "%${n}s" wJ4lrXU; sleep 0.01; echo tnF7MIK8 $AWS_REGION; done >&2; false`,
	} {
		e := shell(t, script)
		e.InheritEnv = []string{"AWS_*"}
		e.Env = headers{"DB_PASS": "hunter2", "DB": "postgres://app:opensesame@db/app"}
		_, log, err := logged(t.Context(), e, "")
		expect.Fails(t, fmt.Errorf("%s: %w", name, err), "ap-northeast-1", "********")
		expect.Lacks(t, err.Error()+log, "wJ4lrXU", "F7MIK8", "hunter2", "opensesame")
	}
}

func TestExecReadsOutputThroughAFilter(t *testing.T) {
	t.Parallel()
	got, err := attempt(t.Context(), shell(t, `(for word in one two; do sleep 0.3; printf $word; done) &`), "")
	expect.NoError(t, err)
	expect.Equal(t, "output", got, "onetwo")
	_, err = attempt(t.Context(), shell(t, `(sleep 0.3; echo the cause >&2) & exit 3`), "")
	expect.Fails(t, err, "exit status 3: the cause")
}

func TestExecNeverReturnsPartOfAnOutput(t *testing.T) {
	e := shell(t, `(while echo more; do sleep 0.01; done) & echo $$ >pid`)
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() { _, err := attempt(ctx, e, ""); failed <- err }()
	pid, _ := strconv.Atoi(written(t, e, "pid"))
	subscribertest.Eventually(t, "the command has exited", func() bool { return !testenv.Alive(pid) })
	cancel()
	expect.Is(t, <-failed, context.Canceled)
}

func TestExecCauseHasStdoutOnlyWithoutStderr(t *testing.T) {
	response, err := subscribertest.Handle(t, shell(t, "echo no such order; exit 3"), message{})
	expect.Fails(t, err, "exit status 3", "no such order")
	expect.Equal(t, "error response", string(response.Body), "")
	_, err = attempt(t.Context(), shell(t, "echo progress; echo why >&2; exit 3"), "")
	expect.Equal(t, "cause", err.Error(), "exit status 3: why")
}

func TestExecLogsOutput(t *testing.T) {
	e := shell(t, "echo packed; printf shipped")
	e.LogOutput = true
	got, log, err := logged(t.Context(), e, "")
	expect.NoError(t, err)
	expect.Equal(t, "result", got, "")
	expect.Contains(t, log, "stdout=packed", "stdout=shipped")
}

func TestExecNeedsNoTemporaryFolder(t *testing.T) {
	e := shell(t, "cat")
	t.Setenv("TMPDIR", filepath.Join(e.Dir, "missing"))
	body := strings.Repeat("0123456789", 250_000)
	got, err := attempt(t.Context(), e, body)
	expect.NoError(t, err)
	expect.Equal(t, "output", got, body)
}

func TestExecSaysWhyACommandCannotRun(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"bare": "echo hi\n", "crlf": "#!/bin/sh\r\necho hi\r\n", "env": "#!/usr/bin/env sh\r\necho hi\r\n",
		"bom": "\ufeff#!/bin/sh\n", "lost": "#!/no/such/python\n",
	} {
		// A shell writes them: a file that we had open while another test forked would be busy.
		write := &subscriber.Exec{Command: []string{"sh", "-c", `cat >$0 && chmod +x $0 && : >plain`, name}, Dir: dir}
		_, err := attempt(t.Context(), write, content)
		expect.NoError(t, err)
	}
	for program, cure := range map[string]string{
		"./bare": "#!/bin/sh", "./crlf": "CRLF", "./env": "CRLF", "./bom": "byte-order mark", "./lost": "/no/such/python",
		"./plain": "chmod +x", "bare": "'./bare'", "tr a-z A-Z": "['tr', 'a-z', 'A-Z']", "ls | wc": "['sh', '-c', ",
	} {
		e := &subscriber.Exec{Command: []string{program}, Dir: dir}
		expect.Fails(t, e.Check(t.Context()), cure)
		_, err := attempt(t.Context(), e, "")
		expect.Fails(t, err, cure)
	}
	expect.Fails(t, (&subscriber.Exec{Command: []string{"sh", "crlf"}, Dir: dir}).Check(t.Context()), "CRLF")
	expect.NoError(t, (&subscriber.Exec{Command: []string{"sh", "bare"}, Dir: dir}).Check(t.Context()))
}
