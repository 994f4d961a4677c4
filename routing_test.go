package subscriber_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/subscribertest"
)

func TestPatternsMatchAsInAMQP(t *testing.T) {
	for pattern, keys := range map[string]struct{ yes, no []string }{
		"orders.*.created":               {[]string{"orders.eu.created", "orders..created"}, []string{"orders.created", "orders.a.b.created", "orders.eu.created.x"}},
		"orders.#":                       {[]string{"orders", "orders.a", "orders.a.b"}, []string{"ordersx", "x.orders", ""}},
		"#.a.#.b":                        {[]string{"a.b", "x.a.a.y.b.b"}, []string{"b.a", "a.b.c"}},
		"#":                              {[]string{"", "a", "a.b"}, nil},
		"*":                              {[]string{"a"}, []string{"", "a.b"}},
		"ord*":                           {[]string{"ord*"}, []string{"orders"}},
		strings.Repeat("#.a.", 40) + "b": {nil, []string{strings.Repeat("a.", 5000) + "c"}},
	} {
		matcher := subscriber.MatchPattern{"key": pattern}
		for _, key := range slices.Concat(keys.yes, keys.no) {
			expect.Equal(t, fmt.Sprintf("%.20s on %.20s", pattern, key), matcher.Matches(message{Headers: headers{"key": key}}), slices.Contains(keys.yes, key))
		}
		expect.Equal(t, "without the header", matcher.Matches(message{}), false)
	}
}

func TestMatchAllWantsEveryMatcherAndAnUnmatchedCauseNamesTheLetterCase(t *testing.T) {
	bubble(t, func(r *rig) {
		r.send(headers{"job": "a.b"}, "yes")
		r.send(headers{"job": "a.b"}, "no")
		r.send(headers{"Job": "a.b"}, "yes")
		when := subscriber.MatchFunc(func(m message) bool { return string(m.Body) == "yes" })
		s := r.subscriber(quiet)
		s.Handle("a", subscriber.MatchAll(subscriber.MatchPattern{"job": "a.*"}, nil, when), r.echo(0, nil))
		start(r, s)
		r.drain()
		expect.Equal(r, "runs", r.ran(), []string{"yes"})
		causes := map[string]string{}
		for _, l := range r.letters() {
			causes[string(l.Body)] = l.Cause
		}
		expect.Equal(r, "cause", causes["no"], "no handler matches the message")
		expect.Contains(r, causes["yes"], `"job"`, `"Job"`, "letter case")
	})
}

// gauges returns the sums and gauges by their names and attributes.
func gauges(r *rig, reader *sdkmetric.ManualReader) map[string]float64 {
	var collected metricdata.ResourceMetrics
	expect.NoError(r, reader.Collect(r.Context(), &collected))
	values := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		note := func(set attribute.Set, value float64) {
			values[strings.TrimPrefix(m.Name, "simplemq_subscriber.")+" "+set.Encoded(attribute.DefaultEncoder())] = value
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				note(p.Attributes, float64(p.Value))
			}
		case metricdata.Gauge[int64]:
			for _, p := range data.DataPoints {
				note(p.Attributes, float64(p.Value))
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				note(p.Attributes, p.Value)
			}
		}
	}
	return values
}

func TestSeveralQueuesShareAHandlersLimitAndMetricsTellThemApart(t *testing.T) {
	bubble(t, func(r *rig) {
		chores := subscribertest.NewQueue("chores") // left open, which must not deadlock the bubble
		r.put("both", 30)
		r.put("chore", 1)
		for _, name := range slices.Concat(slices.Repeat([]string{"both"}, 30), []string{"chore"}) {
			expect.NoError(r, chores.Send(r.Context(), message{Headers: headers{"job": name}}))
		}
		reader := sdkmetric.NewManualReader()
		s := r.subscriber(subscriber.WithRequestQueue(chores), subscriber.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))), quiet)
		var running atomic.Int64
		s.HandleFunc("both", job("both"), func(context.Context, *request) (message, error) {
			defer running.Add(-1)
			expect.Between(r, "running at once", running.Add(1), 1, 3)
			time.Sleep(10 * time.Second)
			return message{}, nil
		}, subscriber.MaxConcurrency(3))
		s.Handle("chore", job("chore"), r.echo(0, nil), subscriber.From("chores"))
		start(r, s)

		time.Sleep(109 * time.Second)
		got := gauges(r, reader)
		fromChores := got["messages.processed handler=both,queue=chores"]
		expect.Between(r, "the second queue's share of the first 30", fromChores, 8, 22)
		expect.Equal(r, "depth", got["queue.depth queue=chores"], 31-fromChores)
		expect.Between(r, "oldest age", got["queue.oldest_age queue=chores"], 108, 110)
		expect.Between(r, "held up", got["receive.paused queue=requests"], 8, 109)

		time.Sleep(2 * time.Minute)
		got = gauges(r, reader)
		for name, want := range map[string]float64{
			"messages.processed handler=both,queue=requests": 30, "messages.processed handler=both,queue=chores": 30,
			"messages.processed handler=chore,queue=chores": 1, "messages.dropped queue=requests": 1,
			"queue.depth queue=chores": 0, "receive.paused queue=requests": 0, "messages.in_flight queue=chores": 0,
		} {
			value, reported := got[name]
			expect.Equal(r, name, []any{value, reported}, []any{want, true})
		}
	})
}

func TestReloadKeepsWorkInHandOrderAndLimits(t *testing.T) {
	onBothQueues(t, func(r *rig, kind string) {
		var running atomic.Int64
		version := func(name string) func(*subscriber.Subscriber) {
			return func(s *subscriber.Subscriber) {
				s.HandleFunc("a", nil, func(_ context.Context, req *request) (message, error) {
					defer running.Add(-1)
					expect.Equal(r, "running at once", running.Add(1), 1)
					time.Sleep(2 * time.Second)
					if string(req.Body) == "3" {
						return message{}, errors.New("with s3cr3t-value")
					}
					return message{Body: append([]byte(name), req.Body...)}, nil
				}, subscriber.Respond())
			}
		}
		r.sendOn(kind, "a", numbered("", 4)...)
		s := r.process(kind, version("old")).subscriber
		time.Sleep(time.Second)
		expect.Fails(r, s.Reload(r.Context(), func(next *subscriber.Subscriber) { next.Handle("a", nil, nil) }), `handler "a"`)
		time.Sleep(2 * time.Second)
		expect.NoError(r, s.Reload(r.Context(), version("new"), subscriber.WithSecrets("s3cr3t-value")))
		r.finish()
		expect.Equal(r, "responses", bodies(r.take("responses")), []string{"old0", "old1", "new2", "with ********"})
		expect.Equal(r, "processed", s.Stats()[0].Processed, 3)
	})
}

func TestLogHeaders(t *testing.T) {
	bubble(t, func(r *rig) {
		var log strings.Builder
		r.send(headers{"region": "eu", "authorization": "Bearer t0ken", "other": "unasked"}, "")
		s := r.subscriber(subscriber.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		s.Handle("a", nil, r.echo(0, nil), subscriber.LogHeaders("region", "authorization", "absent"))
		stop := start(r, s)
		r.drain()
		stop()
		expect.Contains(r, log.String(), "header.region=eu", "header.authorization=********")
		expect.Lacks(r, log.String(), "t0ken", "unasked", "absent")
	})
}
