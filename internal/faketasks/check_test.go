package faketasks

import (
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// The other packages' tests prove little if these checks let everything through.
func TestCheck(t *testing.T) {
	const queue = "projects/p/locations/l/queues/q"
	type task = cloudtaskspb.Task
	for want, change := range map[string]func(*task){
		"":          func(k *task) { k.Name = queue + "/tasks/a_B-1" },
		"task name": func(k *task) { k.Name = queue + "/tasks/a/b" },
		"too large": func(k *task) { k.GetHttpRequest().Body = make([]byte, 1<<20) },
		"30 days":   func(k *task) { k.ScheduleTime = timestamppb.New(time.Now().Add(721 * time.Hour)) },
		"deadline":  func(k *task) { k.DispatchDeadline = durationpb.New(31 * time.Minute) },
		"header":    func(k *task) { k.GetHttpRequest().Headers = map[string]string{"a": "\n"} },
		"loopback":  func(k *task) { k.GetHttpRequest().Url = "https://worker.example/" },
	} {
		k := &task{MessageType: &cloudtaskspb.Task_HttpRequest{HttpRequest: &cloudtaskspb.HttpRequest{Url: "http://127.0.0.1/"}}}
		change(k)
		if got := check(&cloudtaskspb.CreateTaskRequest{Parent: queue, Task: k}); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got fault %q, want %q", got, want)
		}
	}
}
