package jsonnet

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// stopGrace is how long a command has to obey SIGTERM, and its children to let go of its output.
const stopGrace = time.Second

func execPlain(c call) (any, error) { return runCommand(c, nil) }

func execWithEnv(c call) (any, error) { return runCommand(c, c.pairs(2)) }

func runCommand(c call, vars map[string]string) (any, error) {
	ctx, stop := context.WithCancelCause(c.ctx)
	defer stop(nil)
	cmd := exec.CommandContext(ctx, c.text(0), c.texts(1)...)
	cmd.Env = os.Environ()
	for name, value := range vars {
		if name == "" || strings.Contains(name, "=") {
			return nil, fmt.Errorf("%q is not a name for an environment variable", name)
		}
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	stdout, stderr := &capture{stop: stop}, &capture{stop: stop}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.WaitDelay = stopGrace
	cmd.Cancel = func() error {
		if cmd.Process.Signal(syscall.SIGTERM) != nil { // Windows has no signals
			return cmd.Process.Kill()
		}
		return nil
	}

	err := cmd.Run()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if cmd.ProcessState == nil {
		return nil, err
	}
	return map[string]any{
		"stdout":    stdout.text.String(),
		"stderr":    stderr.text.String(),
		"exit_code": cmd.ProcessState.ExitCode(),
	}, nil
}

// capture collects a command's output, and stops the command when there is too much.
type capture struct {
	text strings.Builder
	stop context.CancelCauseFunc
}

func (w *capture) Write(p []byte) (int, error) {
	if w.text.Len()+len(p) > maxBytes {
		w.stop(fmt.Errorf("the output is %w", errTooLarge))
		return 0, errTooLarge
	}
	return w.text.Write(p)
}
