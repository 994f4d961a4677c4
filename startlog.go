package subscriber

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"

	"github.com/subscriber/subscriber/internal/mask"
)

// logStart writes the line that [LogMessage] and [LogHeaders] ask for.
func (h *handler) logStart(ctx context.Context, req *Request) {
	if h.logMessage == "" && len(h.logHeaders) == 0 {
		return
	}
	var attrs []slog.Attr
	for _, name := range h.logHeaders {
		value, ok := req.Headers[name]
		if !ok {
			continue
		}
		attrs = append(attrs, slog.String("header."+name, mask.Masker{}.Named(name, value)))
	}
	attrs = append(attrs, h.bodyFields(ctx, req)...)
	req.Log.LogAttrs(ctx, slog.LevelInfo, cmp.Or(h.logMessage, "handling message"), attrs...)
}

func (h *handler) bodyFields(ctx context.Context, req *Request) (attrs []slog.Attr) {
	var fields map[string]json.RawMessage
	if len(h.logFields) > 0 && json.Unmarshal(req.Body, &fields) != nil {
		req.Log.WarnContext(ctx, "cannot log body fields: the body is not a JSON object")
	}
	for _, name := range h.logFields {
		value, ok := fields[name]
		var s string
		switch {
		case !ok:
		case mask.Credential(name):
			attrs = append(attrs, slog.String("body."+name, mask.Hidden))
		case value[0] == '"' && json.Unmarshal(value, &s) == nil:
			attrs = append(attrs, slog.String("body."+name, s))
		default:
			attrs = append(attrs, slog.Any("body."+name, jsonValue{value}))
		}
	}
	return attrs
}

// jsonValue logs as JSON in a JSON log and as text in any other, with all its digits.
type jsonValue struct{ json.RawMessage }

func (v jsonValue) String() string { return string(v.RawMessage) }
