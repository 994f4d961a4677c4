package telemetry

import (
	"context"
	"log/slog"
)

// A LazyLog is the log of one message or step. Most never log, so it costs nothing until one does.
type LazyLog struct {
	logger  slog.Logger
	handler lazyHandler
}

// A Subject is what a log is about.
type Subject interface{ LogAttrs() []slog.Attr }

// For returns a logger that adds the subject's attributes. It is valid until the next call.
func (l *LazyLog) For(base *slog.Logger, subject Subject) *slog.Logger {
	l.handler = lazyHandler{base.Handler(), subject}
	l.logger = *slog.New(&l.handler)
	return &l.logger
}

type lazyHandler struct {
	next    slog.Handler
	subject Subject
}

func (h *lazyHandler) full() slog.Handler { return h.next.WithAttrs(h.subject.LogAttrs()) }

func (h *lazyHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h *lazyHandler) Handle(ctx context.Context, r slog.Record) error {
	return h.full().Handle(ctx, r)
}
func (h *lazyHandler) WithAttrs(attrs []slog.Attr) slog.Handler { return h.full().WithAttrs(attrs) }
func (h *lazyHandler) WithGroup(name string) slog.Handler       { return h.full().WithGroup(name) }

// A MessageLog is the [LazyLog] of one message.
type MessageLog struct {
	log                LazyLog
	handler, messageID string
}

// For returns a logger that adds a handler's name and a message's ID. It is valid until the next call.
func (m *MessageLog) For(base *slog.Logger, handler, messageID string) *slog.Logger {
	m.handler, m.messageID = handler, messageID
	return m.log.For(base, m)
}

// LogAttrs implements [Subject].
func (m *MessageLog) LogAttrs() []slog.Attr {
	return []slog.Attr{slog.String("handler", m.handler), slog.String("messageId", m.messageID)}
}
