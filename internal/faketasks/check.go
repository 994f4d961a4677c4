package faketasks

import (
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"time"

	"cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"
)

var (
	queueName = regexp.MustCompile(`^projects/[-A-Za-z0-9:.]+/locations/[-a-z0-9]+/queues/[-A-Za-z0-9]{1,100}$`)
	taskID    = regexp.MustCompile(`^[-A-Za-z0-9_]{1,500}$`)
)

// check returns what is wrong with a request, if anything.
func check(r *cloudtaskspb.CreateTaskRequest) string {
	task := r.GetTask()
	id, inQueue := strings.CutPrefix(task.GetName(), r.GetParent()+"/tasks/")
	deadline := task.GetDispatchDeadline().AsDuration()
	switch {
	case !queueName.MatchString(r.GetParent()):
		return "malformed queue name"
	case task.GetHttpRequest() == nil:
		return "the task has no HTTP request"
	case task.GetName() != "" && (!inQueue || !taskID.MatchString(id)):
		return "malformed task name"
	case proto.Size(task) > 1<<20:
		return "Task size too large"
	case time.Until(task.GetScheduleTime().AsTime()) > 30*24*time.Hour:
		return "the schedule time is more than 30 days ahead"
	case task.GetDispatchDeadline() != nil && (deadline < 15*time.Second || deadline > 30*time.Minute):
		return "the dispatch deadline is not from 15 seconds to 30 minutes"
	case task.GetRetryConfig().GetMaxAttempts() < -1:
		return "max_attempts is below -1"
	}
	return checkRequest(task.GetHttpRequest())
}

func checkRequest(r *cloudtaskspb.HttpRequest) string {
	size := 0
	for key, value := range r.GetHeaders() {
		if !httpguts.ValidHeaderFieldName(key) || !httpguts.ValidHeaderFieldValue(value) {
			return "malformed header"
		}
		size += len(key) + len(value)
	}
	u, err := url.Parse(r.GetUrl())
	switch verb := method(r); {
	case size >= 80_000:
		return "the headers are too large"
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || len(r.GetUrl()) > 2083:
		return "malformed URL"
	case !loopback(u.Hostname()):
		return "this server pushes only to loopback"
	case len(r.GetBody()) > 0 && verb != http.MethodPost && verb != http.MethodPut && verb != http.MethodPatch:
		return "this method takes no body"
	case r.GetOidcToken() != nil && !strings.Contains(r.GetOidcToken().GetServiceAccountEmail(), "@"):
		return "malformed service account"
	}
	return ""
}

func loopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}

func method(r *cloudtaskspb.HttpRequest) string {
	if r.GetHttpMethod() == cloudtaskspb.HttpMethod_HTTP_METHOD_UNSPECIFIED {
		return http.MethodPost
	}
	return r.GetHttpMethod().String()
}
