package telemetry

import (
	"context"
	"log/slog"
)

// A MessageLog is the log of one message. Most messages never log, so it costs nothing until one does.
type MessageLog struct {
	logger  slog.Logger
	handler messageHandler
}

// For returns a logger that adds a handler's name and a message's ID. It is valid until the next call.
func (m *MessageLog) For(base *slog.Logger, handler, messageID string) *slog.Logger {
	m.handler = messageHandler{base.Handler(), handler, messageID}
	m.logger = *slog.New(&m.handler)
	return &m.logger
}

type messageHandler struct {
	next      slog.Handler
	name      string
	messageID string
}

func (h *messageHandler) full() slog.Handler {
	return h.next.WithAttrs([]slog.Attr{slog.String("handler", h.name), slog.String("messageId", h.messageID)})
}

func (h *messageHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h *messageHandler) Handle(ctx context.Context, r slog.Record) error {
	return h.full().Handle(ctx, r)
}
func (h *messageHandler) WithAttrs(attrs []slog.Attr) slog.Handler { return h.full().WithAttrs(attrs) }
func (h *messageHandler) WithGroup(name string) slog.Handler       { return h.full().WithGroup(name) }
