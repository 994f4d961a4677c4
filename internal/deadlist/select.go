package deadlist

import (
	"context"
	"slices"
	"time"

	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/queueclient"
)

// A Selection is the entries that an action is for. One that is resolved and
// dies again is no longer among them. It holds about 100 bytes for each.
type Selection struct {
	Messages, Runs int
	// Foreign counts the entries that match, but were left out as not the list's own.
	Foreign int
	// Until, as a filter's Before, leaves out what has died since.
	Until Position

	groups []*group
	runs   []Position
}

// A group is the messages of one queue.
type group struct {
	to      *queueclient.Client // nil if the list lacks the queue
	missing error               // says so
	refs    []deadletter.Ref
}

// Len returns how many entries there are.
func (s Selection) Len() int { return s.Messages + s.Runs }

// Select returns the list's own entries that match.
func (l List) Select(ctx context.Context, f Filter) (Selection, error) {
	o := l.owner()
	s := Selection{Until: Position{Time: time.Unix(0, 0)}}
	for e, err := range l.list(ctx, f, o, false) {
		switch {
		case err != nil:
			return Selection{}, err
		case e.Foreign && !f.Foreign:
			s.Foreign++
		default:
			s.add(e, o, f.Foreign)
		}
	}
	slices.Reverse(s.runs)
	for _, g := range s.groups {
		slices.Reverse(g.refs)
	}
	return s, nil
}

// SelectID returns the entry with this ID, whoever's it is, or subscriber.ErrNotFound.
func (l List) SelectID(ctx context.Context, id string) (Selection, error) {
	var s Selection
	e, err := l.Get(ctx, id)
	if err == nil {
		s.add(e, l.owner(), false)
	}
	return s, err
}

func (s *Selection) add(e Entry, o owner, anyPlace bool) {
	if s.Len() == 0 {
		s.Until = Position{Time: e.Time.Add(time.Microsecond)} // no store's clock is coarser
	}
	if e.Kind == Run {
		s.Runs++
		s.runs = append(s.runs, e.Position())
		return
	}
	s.Messages++
	to := o.queues.For(e.origin(), anyPlace)
	i := slices.IndexFunc(s.groups, func(g *group) bool { return g.to == to })
	if i < 0 {
		i = len(s.groups)
		s.groups = append(s.groups, &group{to: to, missing: deadletter.Foreign(e.origin())})
	}
	s.groups[i].refs = append(s.groups[i].refs, e.ref)
}
