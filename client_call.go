package subscriber

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/internal/window"
)

// Call sends a message and waits for its response until ctx ends, or for 30 s
// if ctx has no deadline. An error response comes with an [*ExitError].
//
// Responses to other callers are given back, never deleted. SimpleMQ then hides
// them for its visibility timeout, so give each calling process its own queue there.
func (c *Client) Call(ctx context.Context, m Message) (Message, error) {
	if c.responses == nil {
		return Message{}, errors.New("a call needs a response queue")
	}
	ctx, cancel := withDefaultTimeout(ctx)
	defer cancel()
	id := rand.Text()
	headers := header.Clone(m.Headers)
	headers[header.CallID] = id
	if c.responses.Info.System == "rabbitmq" { // the subscriber may have another response queue
		headers[header.ReplyTo] = c.responses.Info.Name
	}
	answer := c.addCall(id)
	defer c.removeCall(id)
	if err := c.Send(ctx, Message{Headers: headers, Body: m.Body}); err != nil {
		return Message{}, err
	}
	select {
	case r := <-answer:
		if r.err == nil && r.Header(header.Status) == "error" {
			code, _ := strconv.Atoi(r.Header(header.ExitCode))
			r.err = &ExitError{Code: cmp.Or(code, 1), Stderr: string(r.Body)}
		}
		return r.Message, r.err
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return Message{}, fmt.Errorf("timed out waiting for a response on the %v; the request may still be handled: %w", c.responses, ctx.Err())
		}
		return Message{}, ctx.Err()
	}
}

// addCall returns where the response with this call ID will arrive, and starts to listen for it.
func (c *Client) addCall(id string) chan reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[id] = make(chan reply, 1)
	c.lastCall = time.Now()
	c.called.Ring()
	if c.stopListening == nil {
		ctx, cancel := context.WithCancel(context.Background())
		c.stopListening = cancel
		go c.listen(ctx)
	}
	return c.calls[id]
}

func (c *Client) removeCall(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, id)
	if len(c.calls) == 0 {
		c.stopListening()
		c.stopListening = nil
	}
}

// listen receives for all waiting calls, until the last has returned.
func (c *Client) listen(ctx context.Context) {
	c.listening.Lock()
	defer c.listening.Unlock()
	polled := c.responses.Info.Polled
	for failures := 0; ctx.Err() == nil && c.responses.Pacer.Wait(ctx) == nil; {
		got, err := c.receive(ctx)
		c.mu.Lock()
		quiet := time.Since(c.lastCall)
		if errors.Is(err, ErrRefused) {
			for _, call := range c.calls {
				offer(call, reply{err: fmt.Errorf("%v: %w", c.responses, err)})
			}
		}
		c.mu.Unlock()
		if err != nil {
			failures++
			wake.Sleep(ctx, retry.Calls.Delay(failures))
			continue
		}
		failures = 0
		if polled && got == 0 {
			// Vary the pace, or the client that has hidden another client's response would be the first to get it again.
			pause := min(max(quiet/4, window.QuickestPoll), time.Second)
			c.called.Sleep(ctx, pause/2+mathrand.N(pause))
		}
	}
}

func (c *Client) receive(ctx context.Context) (int, error) {
	const batch = 64
	settle := context.WithoutCancel(ctx)
	if c.responses.Info.Polled {
		ctx = settle // a poll that is cut off could hide the next call's response
	}
	deliveries, err := c.responses.Receive(ctx, batch)
	var wg sync.WaitGroup
	for _, d := range deliveries {
		wg.Go(func() { c.deliver(settle, d) })
	}
	wg.Wait()
	return len(deliveries), err
}

func (c *Client) deliver(ctx context.Context, d *Delivery) {
	ctx, cancel := context.WithTimeout(ctx, queueclient.Timeout)
	defer cancel()
	c.mu.Lock()
	call := c.calls[d.Headers[header.CallID]]
	c.mu.Unlock()
	if call != nil {
		_ = c.responses.Persist(ctx, "ack", d.Ack) // the caller has its answer all the same
		offer(call, reply{Message: d.Message})
		return
	}
	// The older another client's response is, the less likely anyone still waits for it.
	delay := window.QuickestPoll + mathrand.N(4*window.QuickestPoll)
	if !d.Created.IsZero() {
		delay += min(max(time.Since(d.Created)/4, 0), time.Minute)
	}
	_ = d.Release(ctx, delay) // or else its lease ends
}

func offer(call chan reply, r reply) {
	select {
	case call <- r:
	default:
	}
}
