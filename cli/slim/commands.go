package slim

import "context"

type command struct {
	name, operands string
	least, most    int // operands; most is -1 for any number
	summary        string
	flags          []string
	examples       []string
	longLived      bool // it outlives its terminal and the reader of its log
	run            func(*invocation, context.Context) error
}

var deadFilterFlags = []string{"handler", "reason", "cause", "search", "queue"}

var commands = []command{
	{
		name: "run", run: (*invocation).daemon, longLived: true,
		summary:  "Handle messages and work on recipes until stopped (the default)",
		examples: []string{"run -c config.jsonnet", "run -c config.jsonnet --log-format json --log-level debug"},
	},
	{
		name: "validate", run: (*invocation).validate,
		summary:  "List every fault in a config, without connecting to its back ends",
		examples: []string{"validate -c config.jsonnet"},
	},
	{
		name: "render", run: (*invocation).render, flags: []string{"show-secrets"},
		summary:  "Print a config as JSON, with its secrets masked",
		examples: []string{"render -c config.jsonnet", "render -c config.jsonnet --show-secrets"},
	},
	{
		name: "try", operands: "[BODY|-]", most: 1, run: (*invocation).try, flags: []string{"header", "queue", "recipe", "signal"},
		summary:  "Pass one message to the real handlers, or run a recipe, with no queue or store",
		examples: []string{"try -c config.jsonnet -H job=upper hello", `try -c config.jsonnet --recipe order --signal paid='{"amount": 42}' '{"id": 17}'`},
	},
	{
		name: "send", operands: "[BODY|-]", most: 1, run: (*invocation).send, flags: []string{"header", "queue", "delay", "id", "wait", "timeout", "lines"},
		summary:  "Send a message to a request queue",
		examples: []string{"send -c config.jsonnet -H job=upper --wait hello", "send -c config.jsonnet -H job=resize --lines - < jobs.txt", "send -c config.jsonnet --queue chores --delay 3d --id remind-17 hello"},
	},
	{
		name: "serve", run: (*invocation).serve, longLived: true, flags: []string{"listen", "api-key", "db", "visibility-timeout", "expiry"},
		summary:  "Serve the SimpleMQ message API from a local file; needs no config",
		examples: []string{"serve --listen 127.0.0.1:18080 --api-key local-key --db queues.db"},
	},
	{
		name: "dead list", run: (*invocation).deadList, flags: append([]string{"json", "limit"}, deadFilterFlags...),
		summary:  "List dead messages and dead runs, newest first",
		examples: []string{"dead list -c config.jsonnet", "dead list -c config.jsonnet --reason exhausted --json"},
	},
	{
		name: "dead show", operands: "ID", least: 1, most: 1, run: (*invocation).deadShow, flags: []string{"json"},
		summary:  "Show a dead letter with its cause, headers and body",
		examples: []string{"dead show -c config.jsonnet 3f9c1a7be2d04c55a1b2"},
	},
	{
		name: "dead resend", operands: "[ID...]", most: -1, run: (*invocation).deadResend, flags: append([]string{"all", "any-queue"}, deadFilterFlags...),
		summary:  "Send dead messages again, and resume dead runs from the step that failed",
		examples: []string{"dead resend -c config.jsonnet 3f9c1a7be2d04c55a1b2", "dead resend -c config.jsonnet --handler charge --cause 'timed out'"},
	},
	{
		name: "dead purge", operands: "[ID...]", most: -1, run: (*invocation).deadPurge, flags: append([]string{"all", "any-queue"}, deadFilterFlags...),
		summary:  "Remove dead letters for good",
		examples: []string{"dead purge -c config.jsonnet --reason unmatched", "dead purge -c config.jsonnet --all"},
	},
	{
		name: "start", operands: "RECIPE [JSON|-]", least: 1, most: 2, run: (*invocation).start,
		flags:    []string{"id", "correlation-id", "delay", "wait", "timeout"},
		summary:  "Start a run of a recipe for the daemons to work on, and print its ID",
		examples: []string{`start -c config.jsonnet process-order --id order-17 '{"id": 17}'`, "start -c config.jsonnet process-order --wait - < order.json"},
	},
	{
		name: "runs list", run: (*invocation).runsList, flags: []string{"state", "recipe", "search", "json", "limit"},
		summary:  "List runs, newest first",
		examples: []string{"runs list -c config.jsonnet --state waiting", "runs list -c config.jsonnet --recipe process-order --limit 20 --json"},
	},
	{
		name: "runs show", operands: "ID", least: 1, most: 1, run: (*invocation).runsShow, flags: []string{"json"},
		summary:  "Show a run with what it waits for, its steps, attempts and children",
		examples: []string{"runs show -c config.jsonnet order-17"},
	},
	{
		name: "runs cancel", operands: "[ID...]", most: -1, run: (*invocation).runsCancel, flags: []string{"recipe", "no-undo"},
		summary:  "Cancel runs with their children, and undo the steps that they have done",
		examples: []string{"runs cancel -c config.jsonnet order-17", "runs cancel -c config.jsonnet --recipe process-order --no-undo"},
	},
	{
		name: "runs skip", operands: "ID...", least: 1, most: -1, run: (*invocation).runsSkip,
		summary:  "Pass the step at which a run is dead or waits for a worker",
		examples: []string{"runs skip -c config.jsonnet order-17"},
	},
	{
		name: "signal", operands: "RUN NAME [JSON|-]", least: 2, most: 3, run: (*invocation).signal,
		summary:  "Send a run the signal that its step NAME awaits",
		examples: []string{`signal -c config.jsonnet order-17 paid '{"amount": 42}'`},
	},
	{
		name: "schedules list", run: (*invocation).schedulesList, flags: []string{"from", "count", "json"},
		summary:  "List the schedules with their next times; needs no store",
		examples: []string{"schedules list -c config.jsonnet", "schedules list -c config.jsonnet --from 2030-03-30T00:00:00Z --count 5 --json"},
	},
	{
		name: "status", run: (*invocation).status, flags: []string{"json"},
		summary:  "Show the store, the live daemons, the queues, runs, dead letters, schedules and pauses",
		examples: []string{"status -c config.jsonnet"},
	},
	{
		name: "pause", operands: "NAME", least: 1, most: 1, run: (*invocation).pause,
		summary:  "Hold back a handler, recipe or schedule, in every daemon on the store",
		examples: []string{"pause -c config.jsonnet charge"},
	},
	{
		name: "resume", operands: "NAME", least: 1, most: 1, run: (*invocation).resume,
		summary:  "End a pause",
		examples: []string{"resume -c config.jsonnet charge"},
	},
	{
		name: "completion", operands: "bash|zsh|fish", least: 1, most: 1, run: (*invocation).completion,
		summary:  "Print the script that completes commands and flags in a shell",
		examples: []string{"completion bash > /etc/bash_completion.d/simplemq-subscriber"},
	},
}
