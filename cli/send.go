package cli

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
	if in.wait && in.lines {
		return usagef("--wait and --lines do not go together")
	}
	omit := append(slices.Clone(work), "dead_letter", "http", "scheduler")
	if !in.wait {
		omit = append(omit, "response")
	}
	err = in.load(ctx, func(f *strict.Faults) {
		c := in.config
		f.Require("request.queue", present(c.Request))
		f.Require("request.topic", c.Request.Type != "pubsub" || c.Request.Topic != "")
		if in.wait && (!present(c.Response) || pushed(c.Response) || c.Response.Type == "pubsub" && c.Response.Subscription == "") {
			f.Add("response", "--wait needs a response queue that it can receive from")
		}
	}, omit...)
	if err != nil {
		return err
	}
	b, err := in.open()
	if err != nil {
		return err
	}
	t, err := in.startTelemetry(ctx, false)
	if err != nil {
		return err
	}
	client := subscriber.NewClient(b.requests, in.options(slices.Concat(b.options, t.options)...)...)
	if in.lines {
		return in.sendLines(ctx, client, headers)
	}

	body, err := in.readBody(ctx, 0)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(in.timeout, 30*time.Second))
	defer cancel()
	m := subscriber.Message{Headers: headers, Body: body}
	if !in.wait {
		return client.Send(ctx, m)
	}
	response, err := client.Call(ctx, m)
	if exit, ok := errors.AsType[*subscriber.ExitError](err); ok {
		return errors.Join(in.printBody(response.Body), fmt.Errorf("the response is an error: %w", exit))
	} else if err != nil {
		return err
	}
	return in.printBody(response.Body)
}
