package storequeue

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

// A record's Kind says how it holds its message.
const (
	// kindContent is SimpleMQ content, as the local server takes it and as store
	// format 1 kept every message. It is the record's log entry if it has one, and
	// otherwise its data, up to an "@" that format 1 put notes behind.
	kindContent = ""
	// kindBytes has the number of headers, each name and value behind its length,
	// and then the body. A large body is the record's log entry instead.
	kindBytes = "bytes"
	// kindUnique is like kindBytes, for a message with a deduplication ID. Its body
	// is always in the data, which an ack can drop while the record stays.
	kindUnique = "unique"
	// kindCopy is like kindBytes, for the copy of another queue's message. The record's name is that message's ID.
	kindCopy = "copy"
)

// inlineBytes is the largest body that is kept in a record's data.
const inlineBytes = 1024

var errDamaged = errors.New("the stored message is damaged")

// Encode returns the write that creates a message's record. The caller gives it an ID and a queue.
func Encode(headers map[string]string, body []byte) store.Write {
	if len(body) > inlineBytes {
		return store.Write{Record: store.Record{Kind: kindBytes, Data: pack(headers, nil)}, Append: body}
	}
	return store.Write{Record: store.Record{Kind: kindBytes, Data: pack(headers, body)}}
}

// Copy is Encode for a message that is delivered under the ID that it had on another queue.
func Copy(d *queue.Delivery) store.Write {
	// An ack leaves the record behind for a while, and can drop its data but not its log.
	const inline = 256 << 10
	record := store.Record{Kind: kindCopy, Name: d.ID}
	if len(d.Body) > inline {
		record.Data = pack(d.Headers, nil)
		return store.Write{Record: record, Append: d.Body}
	}
	record.Data = pack(d.Headers, d.Body)
	return store.Write{Record: record}
}

func encodeContent(content []byte) store.Write {
	if len(content) > inlineBytes || bytes.IndexByte(content, '@') >= 0 {
		return store.Write{Append: content}
	}
	return store.Write{Record: store.Record{Data: content}}
}

func pack(headers map[string]string, body []byte) []byte {
	size := 1 + len(body)
	for name, value := range headers {
		size += len(name) + len(value) + 4
	}
	data := binary.AppendUvarint(make([]byte, 0, size), uint64(len(headers)))
	for name, value := range headers {
		data = appendText(data, name)
		data = appendText(data, value)
	}
	return append(data, body...)
}

func appendText(data []byte, text string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

// Readable drops the records of a kind that only a later release knows. Their
// leases are left to end, so that a process which can read them gets them.
func Readable(records []store.Record) []store.Record {
	return slices.DeleteFunc(records, func(r store.Record) bool {
		return r.Kind != kindContent && r.Kind != kindBytes && r.Kind != kindUnique && r.Kind != kindCopy
	})
}

// Decode returns the message of a record that was read with its log.
func Decode(r *store.Record) (headers map[string]string, body []byte, err error) {
	switch r.Kind {
	case kindContent:
		return envelope.Decode(rawContent(r))
	case kindBytes, kindUnique, kindCopy:
		headers, body, err = unpack(r.Data)
		if err == nil && len(r.Log) > 0 {
			body = r.Log[0]
		}
		return headers, body, err
	}
	return nil, nil, fmt.Errorf("the message is stored as %q, which this release cannot read", r.Kind)
}

func unpack(data []byte) (headers map[string]string, body []byte, err error) {
	count, data, ok := cutLength(data)
	if !ok {
		return nil, nil, errDamaged
	}
	if count > 0 {
		headers = map[string]string{}
	}
	for range count {
		name, rest, nameOK := cutText(data)
		value, rest, valueOK := cutText(rest)
		if !nameOK || !valueOK {
			return nil, nil, errDamaged
		}
		headers[name] = value
		data = rest
	}
	return headers, data, nil
}

// cutLength reads a number that cannot be more than the bytes after it.
func cutLength(data []byte) (length int, rest []byte, ok bool) {
	n, width := binary.Uvarint(data)
	if width <= 0 || n > uint64(len(data)-width) {
		return 0, nil, false
	}
	return int(n), data[width:], true
}

func cutText(data []byte) (text string, rest []byte, ok bool) {
	length, rest, ok := cutLength(data)
	return string(rest[:length]), rest[length:], ok
}

// rawContent returns nil unless the record holds SimpleMQ content.
func rawContent(r *store.Record) []byte {
	if r.Kind != kindContent {
		return nil
	}
	if len(r.Log) > 0 {
		return r.Log[0]
	}
	content, _, _ := bytes.Cut(r.Data, []byte("@"))
	return content
}

// Content returns any record's message as SimpleMQ content, in its shortest form if it is longer than limit.
func Content(r *store.Record, limit int) ([]byte, error) {
	if r.Kind == kindContent {
		return rawContent(r), nil
	}
	headers, body, err := Decode(r)
	if err != nil {
		return nil, err
	}
	return envelope.Encode(headers, body, limit), nil
}
