package postgres

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/subscriber/subscriber/internal/expect"
)

// Claims and notices overlap in ways that a real server cannot be made to repeat.
func TestFloorsMissNoNotice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f floors
		finish := func(s search, head, effort int64) {
			found := level{queue: "q", head: pgtype.Timestamptz{Time: time.UnixMicro(head), Valid: true}, effort: effort}
			f.finish(s, []level{found}, time.UnixMicro(1000))
		}
		announce := func(slot int) { f.lower(fmt.Sprint(slot, " 0 q")) }
		begin := func(what string, want ...int64) search {
			t.Helper()
			s := f.begin("")
			var got []int64
			for _, slot := range s.floors {
				got = append(got, slot.UnixMicro())
			}
			expect.Equal(t, what, got, want)
			return s
		}

		finish(begin("at first"), 100, costlyEffort)
		s := begin("while notices are collected")
		announce(50)
		finish(s, 100, costlyEffort)
		older := begin("after a notice during the search", 50)
		newer := begin("beside another claim", 50)
		finish(newer, 200, 1)
		finish(older, 300, 1)
		finish(begin("after an older claim has ended last", 200), 5000, 1)
		begin("below a head in the future", 1000)

		time.Sleep(shortestFloorLife)
		finish(begin("once it has expired"), 5000, 1)
		expect.Equal(t, "floors after a cheap search", len(f.byLevel), 0)
	})
}
