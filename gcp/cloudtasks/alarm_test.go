package cloudtasks_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/cloudtasks"
	"github.com/subscriber/subscriber/gcp/internal/pushtest"
	"github.com/subscriber/subscriber/internal/expect"
)

func (f fixture) alarm() *cloudtasks.Alarm {
	a := cloudtasks.NewAlarm(f.config)
	f.Cleanup(func() { expect.NoError(f, a.Close()) })
	return a
}

func TestAlarmComesUntilTheWorkIsDone(t *testing.T) {
	f := setUp(t, oidc)
	a, due := f.alarm(), time.Now().Add(200*time.Millisecond)
	var calls atomic.Int32
	f.workers.Add(a.Handler(func(ctx context.Context) error {
		deadline, ok := ctx.Deadline()
		if time.Now().Before(due) || !ok || time.Until(deadline) > f.fake.Tasks()[0].GetDispatchDeadline().AsDuration()-time.Minute {
			t.Errorf("called %v after the due time, with the deadline %v", time.Since(due), deadline)
		}
		switch calls.Add(1) {
		case 1:
			return errors.New("failed")
		case 2:
			panic(http.ErrAbortHandler) // as if the instance died
		}
		return nil
	}))
	expect.NoError(t, a.Schedule(t.Context(), time.Until(due)))
	f.untilPending(0)
	if calls.Load() != 3 {
		t.Errorf("work was called %d times", calls.Load())
	}
}

func TestNearAlarmsAreNeverShared(t *testing.T) {
	f := setUp(t, token) // with no worker, every task stays pending
	a := f.alarm()
	for _, after := range []time.Duration{-time.Hour, 0, 0, 5 * time.Second, 5 * time.Second, 5 * time.Second} {
		expect.NoError(t, a.Schedule(t.Context(), after))
	}
	if n := f.fake.Pending(); n != 6 {
		t.Errorf("%d tasks", n)
	}
}

func TestLaterAlarmsAreShared(t *testing.T) {
	f := setUp(t, token)
	elsewhere := f
	elsewhere.config.URL += "/other"
	second := time.Now().Add(time.Hour).Truncate(time.Second)
	for _, a := range []*cloudtasks.Alarm{f.alarm(), f.alarm(), elsewhere.alarm()} {
		expect.NoError(t, a.Schedule(t.Context(), time.Until(second.Add(-999*time.Millisecond))))
	}
	if tasks := f.fake.Tasks(); len(tasks) != 2 || !tasks[0].GetScheduleTime().AsTime().Equal(second) {
		t.Errorf("want a task for each URL at %v, got %v", second, tasks)
	}
}

func TestFarAlarmComesEarlier(t *testing.T) {
	f := setUp(t, token)
	expect.NoError(t, f.alarm().Schedule(t.Context(), math.MaxInt64))
	if left := time.Until(f.fake.Tasks()[0].GetScheduleTime().AsTime()); left < 29*24*time.Hour {
		t.Errorf("comes in %v", left)
	}
}

func TestAlarmRefusals(t *testing.T) {
	if err := setUp(t, gcp.PushAuth{}).alarm().Schedule(t.Context(), 0); !errors.Is(err, subscriber.ErrRefused) {
		t.Errorf("with no authentication: %v", err)
	}
	a := setUp(t, token).alarm()
	handler := a.Handler(func(context.Context) error { t.Error("work was called"); return nil })
	refused := func(target string, want int) {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, target, nil))
		if w.Code != want {
			t.Errorf("%s: got %d, want %d", target, w.Code, want)
		}
	}
	refused("/?token=wrong", http.StatusUnauthorized)
	expect.NoError(t, a.Close())
	refused("/?token="+token.Token, http.StatusInternalServerError)
}

func TestAlarmRedeliveryJoinsItsPush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		handler := cloudtasks.NewAlarm(cloudtasks.Config{Auth: token, Logger: pushtest.Quiet}).Handler(func(ctx context.Context) error {
			calls.Add(1)
			time.Sleep(6 * time.Minute)
			return ctx.Err()
		})
		ctx, hangUp := context.WithCancel(t.Context())
		pushtest.Serve(handler, taskPush(ctx, "a"))
		time.Sleep(5 * time.Minute)
		redelivery, other := pushtest.Serve(handler, taskPush(t.Context(), "a")), pushtest.Serve(handler, taskPush(t.Context(), "b"))
		hangUp()
		expect.Equal(t, "answers", []int{<-redelivery, <-other}, []int{http.StatusNoContent, http.StatusNoContent})
		expect.Equal(t, "calls", calls.Load(), 2)
	})
}
