package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

var errChildrenLeft = errors.New("some children have not ended")

// A child in one of these states keeps its parent waiting.
var unfinished = []State{Running, Waiting, Dead}

// wait parks the parent. It asks again now and then, so a lost wake-up costs only time.
func (w *worker) wait() {
	r := w.run
	r.State, r.Attempts = string(Waiting), 0
	if w.release(min(max(r.Updated.Sub(r.Fanout.Since)/10, w.Lease*2/3), 10*time.Minute)) {
		// The last child may have ended while the parent was not yet there to be woken.
		w.nudge(r.id(), familyID(r.id(), r.Fanout.Step))
	}
}

func (e *Engine) anyLeft(ctx context.Context, family string) (bool, error) {
	for _, state := range unfinished {
		if some, err := e.list(ctx, store.Filter{Kind: kindRun, State: string(state), Parent: family, Limit: 1}); err != nil || len(some) > 0 {
			return true, err
		}
	}
	return false, nil
}

// join appends the entry that tells of the children, or returns errChildrenLeft.
func (w *worker) join() error {
	r, f := w.run, w.run.Fanout
	family := familyID(r.id(), f.Step)
	if left, err := w.anyLeft(w.ctx, family); left {
		return cmp.Or(err, errChildrenLeft)
	}
	// A child that changes state can slip past anyLeft, but never leaves one of these two.
	counts, err := w.countStates(w.ctx, family, Done, Cancelled)
	if err != nil || counts[Done]+counts[Cancelled] < f.Total {
		return cmp.Or(err, errChildrenLeft)
	}
	entryType, _ := marshal(f.Key + ".processed")
	entry := fmt.Appendf(nil, `{"type":%s,"id":%d`, entryType, counts[Done])
	if f.Collect {
		results, err := w.collect(family, f.Total)
		if err != nil {
			return err
		}
		entry = fmt.Appendf(entry, `,"results":[%s]`, results)
	}
	return r.appendData(append(entry, '}'))
}

func (w *worker) collect(family string, total int) (results []byte, _ error) {
	for from := 0; from < total; from += listPage {
		ids := make([]string, min(listPage, total-from))
		for i := range ids {
			ids[i] = runPrefix + family + "/" + strconv.Itoa(from+i)
		}
		records, err := w.get(w.ctx, ids...)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			result := []byte("null")
			if record.State == string(Done) {
				child, err := decode(record)
				if err != nil {
					return nil, subscriber.Reject(err)
				}
				result = child.dataList()
			}
			results = extend(results, result)
		}
		if err := checkSize(len(results)); err != nil {
			return nil, subscriber.Reject(fmt.Errorf("collecting the children's results: %w", err))
		}
	}
	return results, nil
}

// nudge has wakeParent called soon. The children that end meanwhile share one call.
func (s *shift) nudge(parentID, family string) {
	if parentID == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, looking := s.nudges[family]; looking {
		s.nudges[family] = true
		return
	}
	s.nudges[family] = false
	s.busy.Add(1)
	go func() {
		defer s.done()
		for again := true; again; {
			_ = s.wakeParent(s.writing, parentID, family) // the parent also asks by itself
			wake.Sleep(s.writing, 2*time.Millisecond)
			s.mu.Lock()
			if again, s.nudges[family] = s.nudges[family], false; !again {
				delete(s.nudges, family)
			}
			s.mu.Unlock()
		}
	}()
}

// wakeParent makes a waiting parent due if none of these children seems to be left. The parent makes sure.
func (e *Engine) wakeParent(ctx context.Context, parentID, family string) error {
	if parentID == "" {
		return nil
	}
	if left, err := e.anyLeft(ctx, family); err != nil || left {
		return err
	}
	_, err := e.update(ctx, parentID, func(r *run) (time.Duration, bool, error) {
		return 0, r.state() == Waiting && !r.Leased && familyID(parentID, r.Fanout.Step) == family, nil
	})
	if errors.Is(err, subscriber.ErrNotFound) {
		return nil
	}
	return err
}
