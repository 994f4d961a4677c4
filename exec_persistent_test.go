//go:build unix

package subscriber_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
)

// persistent returns a worker that runs script for each $line. `answer FIELDS` prints a line with its id.
func persistent(t *testing.T, script string) *subscriber.Exec {
	e := shell(t, `answer() { printf '%s,%s}\n' "${line%%,*}" "$1"; }; while read -r line; do `+script+`; done`)
	e.Persistent = true
	return e
}

func TestPersistentProcessIsReusedAndReplaced(t *testing.T) {
	e := persistent(t, `case $line in
		*crash*) echo oops >&2; exit 3;;
		*flood*) yes | tr -d '\n';;
		*hang*) sleep 60;;
		*refuse*) answer '"error":"no '$API_TOKEN'","exit_code":65';;
		*invalid*) answer '"body":"","headers":7';;
		*) answer '"body":'$$;;
	esac`)
	e.ExitCodes.Reject = new(65)
	e.Env = headers{"API_TOKEN": "0123456789"}
	pid := func() string {
		got, err := attempt(t.Context(), e, "pid")
		expect.NoError(t, err)
		return got
	}
	first := pid()
	_, err := attempt(t.Context(), e, "refuse")
	expect.Is(t, err, subscriber.ErrRejected)
	expect.Fails(t, err, "no ********")
	_, err = attempt(t.Context(), e, "invalid")
	expect.Fails(t, err, `"headers"`)
	expect.Equal(t, "process after failures that it answered", pid(), first)

	for body, cause := range map[string]string{"crash": "(exit status 3): oops", "flood": "too large", "hang": "deadline exceeded"} {
		before := pid()
		limit := time.Minute
		if body == "hang" {
			limit = 100 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		_, err := attempt(ctx, e, body)
		cancel()
		expect.Fails(t, err, cause)
		expect.Equal(t, "process kept after "+body, pid() == before, false)
	}
}

// Every attempt here has one message ID, as retries and the steps of a run do.
func TestPersistentAnswerNeedsTheCurrentID(t *testing.T) {
	e := persistent(t, `n=$((n+1)); echo "$late"; echo hello there; echo '{"body":"private"}'; answer '"level":"info"'
		answer '"body":'$n; late=$(answer '"body":"late"')`)
	for _, want := range []string{"1", "2", "3"} {
		got, log, err := logged(t.Context(), e, "")
		expect.NoError(t, err)
		expect.Equal(t, "answer", got, want)
		expect.Contains(t, log, "hello there", "private", "level")
	}
}

func TestPersistentIDIsTheMessages(t *testing.T) {
	got, err := attempt(t.Context(), persistent(t, `id=${line%%,*}; answer '"body":'"${id#*:}"`), "")
	expect.NoError(t, err)
	expect.Equal(t, "id", got, "id-1")
}

func TestPersistentTimeoutNamesTheMissingID(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := attempt(ctx, persistent(t, `echo '{"body":"done"}'`), "")
	expect.Fails(t, err, "deadline exceeded", `no line with an "id"`)
}

func TestPersistentProcessThatRetiresFailsNoMessage(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells what a process has not read")
	}
	e := persistent(t, `answer '"body":"ok"'; sleep 0.05; exit`)
	for range 3 {
		got, err := attempt(t.Context(), e, "")
		expect.NoError(t, err)
		expect.Equal(t, "answer", got, "ok")
	}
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
