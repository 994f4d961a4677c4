package bench

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os/exec"
)

// A child is a process that a round talks to, in lines that each hold a number.
// It ends when its input does, and so with the round.
type child struct {
	input  io.WriteCloser
	output *bufio.Reader
	cmd    *exec.Cmd
}

// startChild returns once the process has said that it is ready.
func startChild(cmd *exec.Cmd) (*child, error) {
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{input, bufio.NewReader(output), cmd}
	_, err = c.receive()
	return c, err
}

func (c *child) send(n int) error {
	_, err := fmt.Fprintln(c.input, n)
	return err
}

func (c *child) receive() (n int64, _ error) {
	if _, err := fmt.Fscanln(c.output, &n); err != nil {
		return 0, fmt.Errorf("no answer from %s: %w", c.cmd.Path, err)
	}
	return n, nil
}

func (c *child) stop() error { return errors.Join(c.input.Close(), c.cmd.Wait()) }
