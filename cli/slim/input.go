package slim

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/subscriber/subscriber"
)

// maxInput is what the most generous queue takes.
const maxInput = 16 << 20

func (in *invocation) parseHeaders() (map[string]string, error) {
	headers := map[string]string{}
	for _, h := range in.flags.headers {
		name, value, ok := strings.Cut(h, "=")
		if !ok || name == "" || !utf8.ValidString(h) {
			return nil, usagef("-H %q is not name=value in UTF-8", h)
		}
		if earlier, twice := headers[name]; twice && earlier != value {
			return nil, usagef("-H gives %q two values", name)
		}
		headers[name] = value
	}
	return headers, nil
}

// readBody returns an operand, standard input if that is "-", and nothing if it is absent.
func (in *invocation) readBody(ctx context.Context, operand int) ([]byte, error) {
	if operand >= len(in.args) {
		if f, ok := in.app.Stdin.(*os.File); ok {
			if info, err := f.Stat(); err == nil && info.Mode()&os.ModeCharDevice == 0 {
				in.notef("The body is empty. To read it from stdin, give - as the last argument.")
			}
		}
		return nil, nil
	}
	if in.args[operand] != "-" {
		return []byte(in.args[operand]), nil
	}
	body, err := io.ReadAll(io.LimitReader(in.stdin(ctx), maxInput+1))
	if len(body) > maxInput {
		return nil, fmt.Errorf("the input is %w: the limit is %d bytes", subscriber.ErrTooLarge, maxInput)
	}
	return body, err
}

// stdin returns standard input as a reader that a signal interrupts.
func (in *invocation) stdin(ctx context.Context) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(w, in.app.Stdin)
		w.CloseWithError(err)
	}()
	return r
}
