//go:build unix

package speed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subscriber/subscriber/internal/expect"
)

const config = `{
  request: { type: 'sqlite', queue: 'requests' }, response: { type: 'sqlite', queue: 'responses' }, store: { path: 'state.db' },
  handlers: [{ name: '' + i, match: { job: '' + i }, command: ['cat'], response: true } for i in std.range(1, std.parseInt(env('HANDLERS', '1')))],
  recipes: [{ name: 'r', steps: [{ name: 'a', command: ['true'] }, { name: 'b', command: ['true'] }] }],
}`

// BenchmarkCommandLine times the built binary, with its start-up.
func BenchmarkCommandLine(b *testing.B) {
	dir := b.TempDir()
	binary := filepath.Join(dir, "simplemq-subscriber")
	expect.NoError(b, exec.Command("go", "build", "-o", binary, "../../cmd/simplemq-subscriber").Run())
	expect.NoError(b, os.WriteFile(filepath.Join(dir, "config.jsonnet"), []byte(config), 0o600))
	command := func(args string) *exec.Cmd {
		cmd := exec.Command(binary, strings.Fields(args+" -c config.jsonnet")...)
		cmd.Dir = dir
		return cmd
	}
	timed := func(name, args, stdin string) {
		b.Run(name, func(b *testing.B) {
			times := make([]time.Duration, 9)
			for i := range times {
				cmd, start := command(args), time.Now()
				cmd.Stdin = strings.NewReader(stdin)
				if strings.Contains(name, "500") {
					cmd.Env = append(os.Environ(), "HANDLERS=500")
				}
				if out, err := cmd.CombinedOutput(); err != nil {
					b.Fatalf("%v: %s", err, out)
				}
				times[i] = time.Since(start)
			}
			slices.Sort(times)
			report(b, times[len(times)/2].Seconds()*1000, "ms")
		})
	}
	daemon := func(during func()) (cpu time.Duration) {
		cmd := command("run")
		expect.NoError(b, cmd.Start())
		during()
		expect.NoError(b, errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()))
		return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}

	timed("validate", "validate", "")
	timed("validate-500-handlers", "validate", "")
	timed("try", "try -H job=1 hello", "")
	b.Run("idle", func(b *testing.B) {
		brief, long := daemon(func() { time.Sleep(time.Second) }), daemon(func() { time.Sleep(21 * time.Second) })
		report(b, 100*(long-brief).Seconds()/20, "%-of-a-core")
	})
	daemon(func() {
		timed("send-wait", "send -H job=1 --wait hello", "")
		timed("start-wait", "start r --wait", "")
	})
	timed("send-20000-lines", "send --lines", strings.Repeat(fmt.Sprintf("%200s\n", "x"), 20_000))
}
