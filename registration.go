package subscriber

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/subscriber/subscriber/internal/retry"
)

// A handler is a [Handler] as it was registered. Once it is installed, only retired changes.
type handler struct {
	name    string
	match   *conditions
	from    string
	work    Handler
	wrapped Handler // work in the middleware

	respond  bool
	blocking bool
	backlog  bool
	key      func(Message) (string, error)
	limit    int
	timeout  time.Duration
	retry    *retry.Policy
	rate     Rate

	logMessage string
	logFields  []string
	logHeaders []string

	lane    *lane
	line    string      // the name of its part of a backlog
	retired atomic.Bool // a reload has replaced it
}

func newHandler(name string, match Matcher, work Handler, middleware []Middleware, opts []HandlerOption) *handler {
	h := &handler{name: name, match: compile(match), work: work, wrapped: work}
	for _, wrap := range slices.Backward(middleware) {
		h.wrapped = wrap(h.wrapped)
	}
	for _, opt := range opts {
		opt(h)
	}
	if h.limit == 0 || h.blocking {
		h.limit = 1
	}
	return h
}

func (h *handler) takesFrom(src *source) bool { return h.from == "" || h.from == src.info.Name }

func (h *handler) keyOf(m Message) (key string, err error) {
	if h.key == nil {
		return "", nil
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the key function panicked: %v", p)
		}
	}()
	key, err = h.key(m)
	if err != nil {
		return "", fmt.Errorf("cannot find the message's key: %w", err)
	}
	return key, nil
}

// stop ends the idle processes of a persistent command, or the idle connections to a URL.
func (h *handler) stop() {
	switch work := h.work.(type) {
	case *Exec:
		work.Stop()
	case *HTTP:
		work.Stop()
	}
}

// stopIfRetired stops a handler that a reload replaced during a job. Otherwise
// that job's persistent command would stay idle for good.
func (h *handler) stopIfRetired() {
	if h.retired.Load() {
		h.stop()
	}
}

// sharesWork reports whether stop would also affect the other handler.
func (h *handler) sharesWork(other *handler) bool {
	switch h.work.(type) {
	case *Exec, *HTTP:
		return h.work == other.work
	}
	return false
}
