package ops_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/ops/internal/shop"
	"github.com/subscriber/subscriber/recipe"
)

var families = flag.Int("families", 1, "how many times 100,000 runs BenchmarkPages stores")

// BenchmarkPages times the dashboard on SQLite, with 100,000 dead letters beside the runs.
func BenchmarkPages(b *testing.B) {
	s, c := open(b)
	for i := range *families {
		id := fmt.Sprint("large-", i)
		s.Start(shop.Billing, id, shop.Order{Items: 100_000})
		_, err := s.Config.Engine.Wait(b.Context(), id)
		expect.Is(b, err, recipe.ErrDead)
	}
	var messages []subscriber.Message
	for _, body := range shop.Orders(100_000) {
		messages = append(messages, subscriber.Message{Headers: map[string]string{"job": "notify"}, Body: []byte(body)})
	}
	for _, err := range subscriber.NewClient(s.Resends.Queue).SendAll(b.Context(), messages) {
		expect.NoError(b, err)
	}
	for s.Letters() < len(messages) {
		time.Sleep(time.Second)
	}
	for _, page := range [][2]string{
		{"overview", "/ui/"}, {"runs", "/ui/runs"}, {"rare-recipe", "/ui/runs?recipe=billing"}, {"run", "/ui/run?id=large-0"}, {"dead", "/ui/dead"},
		{"search-oldest-letter", "/ui/dead?search=ord-1000%22"}, {"search-no-run", "/ui/runs?search=absent"}, {"confirm-all", "/ui/bulk?action=purge"},
	} {
		b.Run(page[0], func(b *testing.B) {
			for b.Loop() {
				c.post("/ui/pause", "action=resume&name=none") // so that no count comes from the cache
				c.page(page[1])
			}
		})
	}
}
