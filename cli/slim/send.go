package slim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/strict"
)

func (in *invocation) send(ctx context.Context) error {
	headers, err := in.parseHeaders()
	if err != nil {
		return err
	}
	if in.flags.wait && (in.flags.lines || in.flags.delay > 0 || in.flags.id != "") {
		return usagef("--wait does not go with --lines, --delay or --id")
	}
	if in.flags.lines && in.flags.id != "" {
		return usagef("--id names one message, so it does not go with --lines")
	}
	omit := slices.Concat(allWork, serving, []string{"scheduler"})
	if !in.flags.wait {
		omit = append(omit, "response")
	}
	if err := in.load(ctx, in.checkSend, omit...); err != nil {
		return err
	}
	target, err := in.config.request(in.flags.queue)
	if err != nil {
		return fmt.Errorf("--queue: %w", err)
	}
	queue := in.config.Requests[target]
	if !queue.InStore() && len(in.sendOptions()) > 0 {
		return fmt.Errorf("a %s queue cannot take --delay or --id; a queue in the store can, of type sqlite or postgres", queue.Kind())
	}
	b, err := in.open()
	if err != nil {
		return err
	}
	if queue.InStore() || in.config.Response.InStore() {
		if err := in.createStore(ctx, b); err != nil {
			return err
		}
	}
	t, err := in.startTelemetry(ctx, false)
	if err != nil {
		return err
	}
	client := subscriber.NewClient(b.requests[target], in.options(in.config, slices.Concat(b.options, t.options)...)...)
	if in.flags.lines {
		return in.sendLines(ctx, client, headers)
	}

	body, err := in.readBody(ctx, 0)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(in.flags.timeout, 30*time.Second))
	defer cancel()
	m := subscriber.Message{Headers: headers, Body: body}
	if !in.flags.wait {
		if err := client.Send(ctx, m, in.sendOptions()...); err != nil {
			return err
		}
		in.notef("sent to %s", queue.Name())
		return nil
	}
	response, err := client.Call(ctx, m)
	if exit, ok := errors.AsType[*subscriber.ExitError](err); ok {
		return errors.Join(in.printBody(response.Body), fmt.Errorf("the response is an error: %w", exit))
	}
	if err != nil {
		return err
	}
	return in.printBody(response.Body)
}

func (in *invocation) sendOptions() (opts []subscriber.SendOption) {
	if in.flags.delay > 0 {
		opts = append(opts, subscriber.Delay(in.flags.delay))
	}
	if in.flags.id != "" {
		opts = append(opts, subscriber.DedupID(in.flags.id))
	}
	return opts
}

func (in *invocation) checkSend(f *strict.Faults, c *loaded) {
	f.Require(c.firstRequest().Key("queue"), c.Request.Present())
	if i, err := c.request(in.flags.queue); err == nil && c.Requests[i].Type == "pubsub" {
		f.Require(c.Requests[i].At.Key("topic"), c.Requests[i].Topic != "")
	}
	r := c.Response
	if in.flags.wait && (r.Name() == "" || r.Pushed() || r.Type == "pubsub" && r.Subscription == "") {
		f.Add("response", "--wait needs a response queue that it can receive from")
	}
}
