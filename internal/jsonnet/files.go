package jsonnet

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// consume passes the file at path to read. A pipe gives its content only once, so that is kept.
func (e *evaluation) consume(ctx context.Context, path string, read func(io.Reader) ([]byte, error)) (data []byte, err error) {
	defer func() {
		if named, ok := errors.AsType[*fs.PathError](err); ok {
			err = named.Err
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}()
	if content, ok := e.pipes[path]; ok {
		return read(bytes.NewReader(content))
	}
	info, err := stat(ctx, path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("is a directory, not a file")
	case info.Mode().IsRegular():
		return withFile(ctx, path, read)
	}
	content, err := withFile(ctx, path, readLimited)
	if err != nil {
		return nil, err
	}
	e.pipes[path] = content
	return read(bytes.NewReader(content))
}

func withFile(ctx context.Context, path string, read func(io.Reader) ([]byte, error)) ([]byte, error) {
	// Opening a FIFO blocks until it has a writer.
	return await(ctx, func() ([]byte, error) {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		defer context.AfterFunc(ctx, func() { f.Close() })()
		return read(f)
	})
}

func stat(ctx context.Context, path string) (fs.FileInfo, error) {
	return await(ctx, func() (fs.FileInfo, error) { return os.Stat(path) })
}

func (e *evaluation) readFile(ctx context.Context, path string) ([]byte, error) {
	return e.consume(ctx, path, readLimited)
}

// readText returns a file as UTF-8 without a byte-order mark.
func (e *evaluation) readText(ctx context.Context, path string) ([]byte, error) {
	data, err := e.readFile(ctx, path)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) {
			return nil, fmt.Errorf("%s:%d: not valid UTF-8; save the file as UTF-8", path, number)
		}
	}
	return data, nil
}

func fileContent(c call) (any, error) {
	data, err := c.readText(c.ctx, c.text(0))
	return string(data), err
}

func fileStat(c call) (any, error) {
	info, err := stat(c.ctx, c.text(0))
	if err != nil {
		return nil, err
	}
	return map[string]any{
		"name":     info.Name(),
		"size":     info.Size(),
		"mode":     info.Mode().String(),
		"mod_time": info.ModTime().Unix(),
		"is_dir":   info.IsDir(),
	}, nil
}

func fileExists(c call) (any, error) {
	_, err := stat(c.ctx, c.text(0))
	return err == nil, c.ctx.Err()
}

func hashFile(newHash func() hash.Hash) func(call) (any, error) {
	return func(c call) (any, error) {
		sum, err := c.consume(c.ctx, c.text(0), func(r io.Reader) ([]byte, error) {
			h := newHash()
			_, err := io.Copy(h, r)
			return h.Sum(nil), err
		})
		return hex.EncodeToString(sum), err
	}
}
