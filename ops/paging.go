package ops

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/internal/storeio"
)

const (
	pageSize = 50
	// fillPageFor is how long a search that has found something goes on filling its page.
	fillPageFor = 700 * time.Millisecond
	// maxTrail is how many pages back a link remembers. Before those comes the first page.
	maxTrail = 40
	// countLimit keeps a list's total cheap.
	countLimit = 10_000
)

// A pager has the links below a list. Stores list in one direction only, so the
// query keeps the position of each earlier page, as repeated "before" values.
type pager struct {
	Newest, Newer, Older string
	// Partial means that a slow search stopped before the page was full.
	Partial bool
}

func formatPosition(p deadlist.Position) string {
	return fmt.Sprint(p.Time.UnixNano(), ":", p.ID)
}

// parsePosition returns nil for anything but the result of formatPosition.
func parsePosition(s string) *deadlist.Position {
	at, id, _ := strings.Cut(s, ":")
	nanos, err := strconv.ParseInt(at, 10, 64)
	if err != nil || !storeio.Storable(id) {
		return nil
	}
	return &deadlist.Position{Time: time.Unix(0, nanos), ID: id}
}

// pageStart returns the position that the page of a query follows, or nil for the first page.
func pageStart(query url.Values) *deadlist.Position {
	trail := query["before"]
	if len(trail) == 0 {
		return nil
	}
	return parsePosition(trail[len(trail)-1])
}

// readPage returns a page of a list and its links.
func readPage[T any](ctx context.Context, query url.Values, list func(context.Context) iter.Seq2[T, error], position func(T) deadlist.Position) ([]T, pager, error) {
	listing, stop := context.WithCancel(ctx)
	defer stop()
	deadline := time.Now().Add(fillPageFor)
	var items []T
	var links pager
	more := false
	for item, err := range list(listing) {
		if err != nil && (listing.Err() == nil || ctx.Err() != nil) {
			return nil, pager{}, err
		}
		links.Partial = err != nil
		more = links.Partial || len(items) == pageSize
		if more {
			break
		}
		if items == nil && strings.TrimSpace(query.Get("search")+query.Get("cause")) != "" {
			// The matches that were read with the first one take no time, and belong on its page.
			defer time.AfterFunc(max(time.Until(deadline), fillPageFor/10), stop).Stop()
		}
		items = append(items, item)
	}

	link := func(trail []string) string {
		changed := maps.Clone(query)
		changed["before"] = trail[max(0, len(trail)-maxTrail):]
		return "?" + changed.Encode()
	}
	trail := slices.Clip(query["before"])
	if len(trail) > 1 {
		links.Newest = link(nil)
	}
	if len(trail) > 0 {
		links.Newer = link(trail[:len(trail)-1])
	}
	if more {
		links.Older = link(append(trail, formatPosition(position(items[len(items)-1]))))
	}
	return items, links, nil
}

// only reports whether the list has no other page.
func (p pager) only() bool { return p.Newer == "" && p.Older == "" }

// backTo returns the link to a list with the query that a form has carried. It cannot lead elsewhere.
func backTo(list, query string) string {
	values, _ := url.ParseQuery(query) // what is left of a damaged one is still a query
	return list + "?" + values.Encode()
}
