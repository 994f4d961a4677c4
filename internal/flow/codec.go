package flow

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subscriber/subscriber/store"
)

// A run is one record. Its data is the byte 2, the head's plain fields, the rest of
// the head as JSON, each after its length, and the latest entries of the log. Once
// those pass maxTail they move to the record's log, where no later write touches them.
// So a step that returns little costs one small row, and one that returns much costs what it returned.
const (
	// RecordKind and IDPrefix mark the records of runs.
	RecordKind = "run"
	IDPrefix   = "run:"

	format  = 2
	maxTail = 400
)

var (
	// ErrNewer is returned for a record that a later release has written. It must be left alone.
	ErrNewer = errors.New("it is from a newer release")

	errDamaged = errors.New("it is damaged")

	headOptions = json.JoinOptions(json.RejectUnknownMembers(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
)

// Encode returns the write that stores the run, which from then on counts as stored.
// Its data may take the place of spare, which may be nil.
func (r *Run) Encode(effects Effects, spare []byte) store.Write {
	w := store.Write{Op: effects.Op, After: effects.After, Record: store.Record{
		ID: IDPrefix + r.ID, Version: r.Version, Kind: RecordKind, Name: r.Recipe, Parent: r.Family, State: string(r.State),
		Queue: r.Queue, Priority: r.Priority, Holder: r.Holder, Attempts: r.Attempts, Key: r.StoreKey,
	}}
	tail := r.Log[r.stored:]
	size := 0
	for i := range tail {
		size += len(tail[i].Step) + len(tail[i].Output) + 20
	}
	if size > maxTail {
		w.Append = appendEntries(make([]byte, 0, size+16), tail)
		r.stored = len(r.Log)
		tail, size = nil, 0
	}
	const usualHead = 96
	w.Data = append(slices.Grow(spare[:0], usualHead+size), format)
	w.Data = appendEntries(appendHead(w.Data, r.Head), tail)
	r.Version++
	return w
}

// plainFields returns the strings that are stored outside the JSON, in their order.
func (h *Head) plainFields() [5]*string {
	return [...]*string{&h.Correlation, &h.ParentID, &h.Origin, &h.Stamp, &h.Step}
}

func appendHead(to []byte, h Head) []byte {
	for _, field := range h.plainFields() {
		to = appendBytes(to, *field)
		*field = ""
	}
	to = binary.AppendVarint(to, int64(h.Cursor))
	h.Cursor = 0
	var rest []byte
	if !reflect.ValueOf(&h).Elem().IsZero() {
		rest, _ = json.Marshal(h, headOptions) // it has only strings, numbers and times
	}
	return appendBytes(to, rest)
}

func (h *Head) readHead(data *reader) error {
	for _, field := range h.plainFields() {
		*field = string(data.bytes())
	}
	h.Cursor = int(data.number())
	rest := data.bytes()
	switch {
	case data.broken:
		return io.ErrUnexpectedEOF
	case len(rest) == 0:
		return nil
	}
	return json.Unmarshal(rest, h, headOptions)
}

func appendBytes[T string | []byte](to []byte, value T) []byte {
	return append(binary.AppendUvarint(to, uint64(len(value))), value...)
}

func appendEntries(to []byte, entries []Entry) []byte {
	for i := range entries {
		e := &entries[i]
		to = appendBytes(append(to, byte(e.Kind)), e.Step)
		for _, number := range [...]int64{int64(e.Attempt), e.At, int64(e.Took), int64(e.Result)} {
			to = binary.AppendVarint(to, number)
		}
		to = appendBytes(to, e.Output)
	}
	return to
}

func encodeHeaders(headers map[string]string) (encoded []byte) {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		encoded = appendBytes(appendBytes(encoded, name), headers[name])
	}
	return encoded
}

// A reader takes values off the front of some bytes, and remembers whether any was cut short.
type reader struct {
	rest   []byte
	broken bool
}

func (r *reader) number() int64 {
	number, n := binary.Varint(r.rest)
	r.broken = r.broken || n <= 0
	r.rest = r.rest[max(n, 0):]
	return number
}

func (r *reader) bytes() []byte {
	length, n := binary.Uvarint(r.rest)
	if n <= 0 || length > uint64(len(r.rest)-n) {
		r.broken = true
		r.rest = nil
		return nil
	}
	end := n + int(length)
	value := r.rest[n:end:end]
	r.rest = r.rest[end:]
	return value
}

// Decode reads a run from a record with its log.
func Decode(record store.Record) (Run, error) {
	r, err := decode(record, true)
	if err == nil {
		err = r.checkWhole()
	}
	if err != nil {
		return Run{}, fmt.Errorf("cannot read %s: %w", record.ID, err)
	}
	return r, nil
}

// DecodeHead reads a run without its log, input and plan, from a record that need not have its log.
func DecodeHead(record store.Record) (Run, error) {
	r, err := decode(record, false)
	if err != nil {
		return Run{}, fmt.Errorf("cannot read %s: %w", record.ID, err)
	}
	return r, nil
}

func decode(record store.Record, withLog bool) (Run, error) {
	r := Run{
		ID: strings.TrimPrefix(record.ID, IDPrefix), Recipe: record.Name, Family: record.Parent, State: State(record.State),
		Queue: record.Queue, Priority: record.Priority, StoreKey: record.Key, Blocked: record.Blocked, Holder: record.Holder,
		Version: record.Version, Attempts: record.Attempts,
		Created: record.Created, Changed: record.Changed, Updated: record.Updated, Due: record.Due,
	}
	switch {
	case len(record.Data) == 0:
		return r, errDamaged
	case !r.State.Live() && !r.State.Final() && r.State != Dead:
		return r, ErrNewer
	case record.Data[0] == '{':
		return r, r.readFormat1(record.Data)
	case record.Data[0] != format:
		return r, ErrNewer
	}

	data := reader{rest: record.Data[1:]}
	err := r.readHead(&data)
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return r, ErrNewer
	case err != nil:
		return r, fmt.Errorf("%w: %w", errDamaged, err)
	case !slices.Contains([]Phase{Forward, Undoing, Handling}, r.Phase), r.Ending != "" && r.Ending != Failed && r.Ending != Cancelled:
		return r, ErrNewer
	case !withLog:
		return r, nil
	}
	for _, entries := range record.Log {
		if err := r.readEntries(entries); err != nil {
			return r, err
		}
	}
	r.stored = len(r.Log)
	return r, r.readEntries(data.rest)
}

func (r *Run) readEntries(encoded []byte) (err error) {
	for in := (reader{rest: encoded}); len(in.rest) > 0 && err == nil; {
		e := Entry{Kind: Kind(in.rest[0])}
		if e.Kind < InputGiven || e.Kind > WasCancelled {
			return ErrNewer
		}
		in.rest = in.rest[1:]
		e.Step = string(in.bytes())
		e.Attempt = int(in.number())
		e.At = in.number()
		e.Took = time.Duration(in.number())
		e.Result = int(in.number())
		e.Output = in.bytes()
		if in.broken || e.Result < 0 || e.Result > len(e.Output) {
			return errDamaged
		}
		r.record(e)
		switch e.Kind {
		case Planned:
			r.Plan, err = parsePlan(e.Output)
		case ReplyAsked:
			r.Reply = &Reply{Queue: e.Step, Headers: map[string]string{}}
			for headers := (reader{rest: e.Output}); len(headers.rest) > 0; {
				name := headers.bytes()
				r.Reply.Headers[string(name)] = string(headers.bytes())
			}
		}
	}
	return err
}

// checkWhole finds what would make the state machine reach for something that is not there.
func (r *Run) checkWhole() error {
	if r.Plan == nil || len(r.Input) < len("{}") || r.Answer && r.Reply == nil {
		return errDamaged
	}
	if r.Cursor < 0 || r.Cursor > len(r.Plan.Steps) {
		return errDamaged
	}
	if r.Fanout != nil && r.Fanout.Waits() && r.FamilyOf(r.Fanout.Label) == nil {
		return errDamaged
	}
	switch {
	case r.State.Final():
	case r.Phase == Forward && r.Step != r.stepAtCursor(), r.Phase == Undoing && r.Step != first(r.ToUndo), r.Phase != Forward && r.Ending == "":
		return errDamaged
	}
	for _, name := range r.ToUndo {
		if r.Plan.Index(name) < 0 {
			return errDamaged
		}
	}
	return nil
}
