package recipe

import "github.com/subscriber/subscriber/internal/flow"

const triggerType = "trigger"

// A TriggerResult starts other runs when a step appends it. A step may append one.
type TriggerResult[T any] struct {
	Type     string `json:"type"`
	Key      string `json:"key"`
	Messages []T    `json:"messages"`
	Collect  bool   `json:"collect,omitempty"`
}

// Sequence starts a run of the named recipe for each message, and does not wait for them.
func Sequence[T any](name string, messages ...T) TriggerResult[T] {
	return TriggerResult[T]{Type: triggerType, Key: flow.SequenceKey + name, Messages: messages}
}

// SubSequence starts runs and waits for them, as [Each] does, for a recipe that is chosen by name.
func SubSequence[T any](name string, messages ...T) TriggerResult[T] {
	return TriggerResult[T]{Type: triggerType, Key: flow.SubSequenceKey + name, Messages: messages}
}
