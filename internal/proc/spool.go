package proc

import (
	"bytes"
	"io"
	"os"
)

const inMemory = 1 << 20

// A Spool collects output up to a limit. Large output waits in a temporary
// file, so that a command that runs wild never costs memory.
type Spool struct {
	Limit int
	Size  int // of all that was written, kept or not

	buf  []byte
	file *os.File
	err  error
}

func (s *Spool) Write(p []byte) (int, error) {
	if s.Size += len(p); s.Size > s.Limit || s.err != nil {
		return len(p), nil
	}
	if s.buf = append(s.buf, p...); len(s.buf) <= inMemory {
		return len(p), nil
	}
	if s.file == nil {
		if s.file, s.err = os.CreateTemp("", "subscriber-output-"); s.err != nil {
			return len(p), nil
		}
		_ = os.Remove(s.file.Name()) // where that works, not even a crash leaves it behind
	}
	_, s.err = s.file.Write(s.buf)
	s.buf = s.buf[:0]
	return len(p), nil
}

// Bytes returns the output, which must be within the limit. If that is large,
// admit, unless it is nil, is shown it first and can refuse.
func (s *Spool) Bytes(admit func(io.Reader) error) ([]byte, error) {
	if s.file == nil || s.err != nil {
		return s.buf, s.err
	}
	reader := func() io.Reader {
		return io.MultiReader(io.NewSectionReader(s.file, 0, int64(s.Size-len(s.buf))), bytes.NewReader(s.buf))
	}
	if admit != nil {
		if err := admit(reader()); err != nil {
			return nil, err
		}
	}
	all := make([]byte, s.Size)
	_, err := io.ReadFull(reader(), all)
	return all, err
}

// Discard removes the temporary file, if there is one.
func (s *Spool) Discard() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
