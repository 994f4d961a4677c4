package mask

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
)

// Logger returns a logger that masks what it passes to l.
func (m Masker) Logger(l *slog.Logger) *slog.Logger {
	return slog.New(&handler{masker: m, next: l.Handler()})
}

// A handler masks records for the next one. It masks its own attributes only when a record
// needs them, since every message gets a logger of its own and most never log.
type handler struct {
	masker Masker
	next   slog.Handler
	attrs  []slog.Attr
}

func (h *handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h *handler) Handle(ctx context.Context, r slog.Record) error {
	masked := slog.NewRecord(r.Time, r.Level, h.masker.Text(r.Message), r.PC)
	masked.AddAttrs(h.all(h.attrs)...)
	r.Attrs(func(a slog.Attr) bool {
		masked.AddAttrs(h.attr(a))
		return true
	})
	return h.next.Handle(ctx, masked)
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{h.masker, h.next, slices.Concat(h.attrs, attrs)}
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{masker: h.masker, next: h.next.WithAttrs(h.all(h.attrs)).WithGroup(name)}
}

func (h *handler) all(attrs []slog.Attr) []slog.Attr {
	masked := make([]slog.Attr, len(attrs))
	for i, a := range attrs {
		masked[i] = h.attr(a)
	}
	return masked
}

func (h *handler) attr(a slog.Attr) slog.Attr {
	switch v := a.Value.Resolve(); v.Kind() {
	case slog.KindString:
		return slog.String(a.Key, h.masker.Text(v.String()))
	case slog.KindGroup:
		return slog.GroupAttrs(a.Key, h.all(v.Group())...)
	case slog.KindAny:
		plain := fmt.Sprint(v.Any())
		if masked := h.masker.Text(plain); masked != plain {
			return slog.String(a.Key, masked)
		}
	}
	return a
}
