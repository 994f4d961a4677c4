//go:build unix

package logwriter_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/logwriter"
)

func TestProgramOutlivesItsLogReader(t *testing.T) {
	if os.Getenv("LOG_TO_CLOSED_PIPE") != "" {
		logwriter.SurviveClosedPipe()
		w := logwriter.New(os.Stderr, asJSON)
		w.Logger().Info("nobody reads this")
		expect.NoError(t, w.Close())
		fmt.Println("child:", exec.Command("sh", "-c", "kill -PIPE $$").Run())
		return
	}
	read, write, err := os.Pipe()
	expect.NoError(t, err)
	defer write.Close()
	expect.NoError(t, read.Close())
	program := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	program.Env = append(os.Environ(), "LOG_TO_CLOSED_PIPE=1")
	program.Stderr = write
	output, err := program.Output()
	expect.NoError(t, err)
	expect.Contains(t, string(output), "child: signal: broken pipe")
}
