// Command rabbitmq-rpc makes an RPC call as any AMQP client would, and prints
// the reply. It runs the subscriber that answers too, unless given -client-only.
//
//	go run ./examples/rabbitmq-rpc [-client-only] [TEXT]
//
// The broker is the one at RABBITMQ_URL, or else on this machine.
package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/rabbitmq"
)

const queue = "rpc-example"

func main() {
	clientOnly := flag.Bool("client-only", false, "call a subscriber that is already running")
	flag.Parse()
	url := cmp.Or(os.Getenv("RABBITMQ_URL"), "amqp://guest:guest@localhost:5672/")
	if err := run(context.Background(), os.Stdout, url, cmp.Or(flag.Arg(0), "hello"), *clientOnly); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, url, text string, clientOnly bool) error {
	ctx, stop := context.WithTimeout(ctx, 30*time.Second)
	defer stop()
	g, ctx := errgroup.WithContext(ctx)
	if !clientOnly {
		g.Go(func() error { return serve(ctx, url) })
	}
	g.Go(func() error {
		defer stop()
		return call(ctx, out, url, text)
	})
	return g.Wait()
}

// serve does in Go what config.jsonnet does with a command.
func serve(ctx context.Context, url string) error {
	requests, responses := rabbitmq.New(url, queue), rabbitmq.New(url, queue+"-responses", rabbitmq.Responses())
	defer requests.Close()
	defer responses.Close()
	// A real service would keep its dead letters, with subscriber.WithStore.
	s := subscriber.New(requests, subscriber.WithResponseQueue(responses), subscriber.WithDiscard())
	s.HandleFunc("upper", subscriber.Match{"rabbitmq.header.job": "upper"},
		func(_ context.Context, req *subscriber.Request) (subscriber.Message, error) {
			return subscriber.Message{Body: bytes.ToUpper(req.Body)}, nil
		}, subscriber.Respond())
	return s.Run(ctx)
}

// call uses nothing but the AMQP client.
func call(ctx context.Context, out io.Writer, url, text string) error {
	conn, err := amqp.Dial(url)
	if err != nil {
		return fmt.Errorf("connect to RabbitMQ (set RABBITMQ_URL): %w", err)
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if _, err := ch.QueueDeclare(queue, true, false, false, false, nil); err != nil {
		return err
	}
	inbox, err := ch.QueueDeclare("", false, true, true, false, nil)
	if err != nil {
		return err
	}
	replies, err := ch.ConsumeWithContext(ctx, inbox.Name, "", true, true, false, false, nil)
	if err != nil {
		return err
	}

	trace := make([]byte, 24)
	rand.Read(trace)
	id, traceparent := rand.Text(), fmt.Sprintf("00-%x-%x-01", trace[:16], trace[16:])
	fmt.Fprintf(out, "request  %q\n  correlation_id: %s\n  traceparent: %s\n", text, id, traceparent)
	err = ch.PublishWithContext(ctx, "", queue, false, false, amqp.Publishing{
		ReplyTo: inbox.Name, CorrelationId: id, Body: []byte(text),
		Headers: amqp.Table{"job": "upper", "traceparent": traceparent},
	})
	if err != nil {
		return err
	}

	reply, ok := <-replies
	if !ok {
		return errors.New("no reply came; is a subscriber running?")
	}
	fmt.Fprintf(out, "reply    %q\n  correlation_id: %s\n", reply.Body, reply.CorrelationId)
	for _, name := range []string{"traceparent", "x-status", "x-exit-code"} {
		if value, ok := reply.Headers[name]; ok {
			fmt.Fprintf(out, "  %s: %v\n", name, value)
		}
	}
	return nil
}
