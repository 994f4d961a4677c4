package proc

import (
	"bytes"
	"io"
	"os"
)

const inMemory = 1 << 20

// A Spool collects output up to a limit. Large output waits in a temporary file, so that a
// command that runs wild costs no memory. What the file does not take stays in memory.
type Spool struct {
	Limit int
	Size  int // of all that was written, kept or not

	file   *os.File
	inFile int
	noDisk bool
	buf    []byte // what follows the file
}

// TooLarge reports whether the output has outgrown the limit.
func (s *Spool) TooLarge() bool { return s.Size > s.Limit }

func (s *Spool) Write(p []byte) (int, error) {
	s.Size += len(p)
	if s.TooLarge() {
		s.buf = nil
		return len(p), nil
	}
	s.buf = append(s.buf, p...)
	if len(s.buf) > inMemory && !s.noDisk {
		s.noDisk = s.spill() != nil
	}
	return len(p), nil
}

// ReadFrom collects r until it ends or has outgrown the limit.
func (s *Spool) ReadFrom(r io.Reader) (int64, error) {
	buf := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buf)
	writer := struct{ io.Writer }{s} // hides this method from CopyBuffer
	return io.CopyBuffer(writer, io.LimitReader(r, int64(s.Limit-s.Size)+1), buf[:])
}

func (s *Spool) spill() error {
	if s.file == nil {
		file, err := os.CreateTemp("", "subscriber-output-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // where that works, not even a crash leaves it behind
		s.file = file
	}
	if _, err := s.file.Write(s.buf); err != nil {
		return err
	}
	s.inFile += len(s.buf)
	s.buf = s.buf[:0]
	return nil
}

// Bytes returns the output, which must be within the limit. If that is large,
// check, unless it is nil, is shown it first and can refuse.
func (s *Spool) Bytes(check func(io.Reader) error) ([]byte, error) {
	if s.Size > inMemory && check != nil {
		if err := check(s.Reader()); err != nil {
			return nil, err
		}
	}
	if s.inFile == 0 {
		return s.buf, nil
	}
	all := make([]byte, s.Size)
	_, err := io.ReadFull(s.Reader(), all)
	return all, err
}

// Reader returns a reader of the output, which must be within the limit.
func (s *Spool) Reader() io.Reader {
	return io.MultiReader(io.NewSectionReader(s.file, 0, int64(s.inFile)), bytes.NewReader(s.buf))
}

// Discard removes the temporary file, if there is one.
func (s *Spool) Discard() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
