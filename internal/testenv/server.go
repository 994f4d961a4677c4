package testenv

import (
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"
)

// A server is a started server program.
type server struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// launch starts a server and waits until ready has no error. If it fails, the test ends with its log.
func launch(tb testing.TB, cmd *exec.Cmd, ready func() error) *server {
	tb.Helper()
	log, err := os.CreateTemp(tb.TempDir(), "*.log")
	if err != nil {
		tb.Fatal(err)
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	s := &server{cmd, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the log has the cause
		close(s.exited)
	}()
	for timeout := time.After(3 * time.Minute); ; {
		if err = ready(); err == nil {
			return s
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-s.exited:
		case <-timeout:
			s.kill()
		}
		out, _ := os.ReadFile(log.Name())
		tb.Fatalf("%s did not start: %v\n%s", cmd.Path, err, out)
	}
}

func (s *server) kill() {
	if s != nil {
		_ = s.cmd.Process.Kill() // fails only if it has ended
		<-s.exited
	}
}

func listening(port int) func() error {
	return func() error {
		conn, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
