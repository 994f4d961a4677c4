package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/subscriber/subscriber/cli"
	"github.com/subscriber/subscriber/internal/expect"
	"github.com/subscriber/subscriber/internal/testenv"
)

func TestExample(t *testing.T) {
	node := testenv.RabbitMQ(t)
	check := func(t *testing.T, clientOnly bool) {
		var out strings.Builder
		expect.NoError(t, run(t.Context(), &out, node.URL, "hello", clientOnly))
		request, reply, _ := strings.Cut(out.String(), "reply ")
		ids := regexp.MustCompile(`correlation_id: \w+\n  traceparent: 00-\w{32}-`).FindString(request)
		expect.Contains(t, ids, "correlation_id")
		expect.Contains(t, reply, `"HELLO"`, ids, "x-status: success")
	}
	t.Run("InProcess", func(t *testing.T) { check(t, false) })
	t.Run("Config", func(t *testing.T) {
		t.Setenv("RABBITMQ_URL", node.URL)
		t.Setenv("STATE_DIRECTORY", t.TempDir())
		exit := make(chan int)
		go func() { exit <- cli.App{Stderr: t.Output()}.Run(t.Context(), "run", "-c", "config.jsonnet") }()
		t.Cleanup(func() { expect.Equal(t, "exit code", <-exit, 0) })
		check(t, true)
	})
}
