package faketasks

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	retryDelay      = 50 * time.Millisecond // whatever backoff the task asks for
	defaultAttempts = 100
	defaultDeadline = 10 * time.Minute
)

// pushClient uses no proxy and follows no redirect, either of which could lead off loopback.
func pushClient() *http.Client {
	return &http.Client{
		Transport:     &http.Transport{MaxIdleConnsPerHost: 64},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// dispatch pushes a task until it is acked or out of attempts. It reports
// false if the server stopped first.
func (s *Server) dispatch(task *cloudtaskspb.Task) bool {
	attempts := int(cmp.Or(task.GetRetryConfig().GetMaxAttempts(), defaultAttempts))
	at := task.GetScheduleTime().AsTime()
	var executions, code int
	for retries := 0; retries != attempts; retries++ {
		if !wake.Sleep(s.running, time.Until(at)) {
			return false
		}
		queue, id, _ := strings.Cut(task.GetName(), "/tasks/")
		headers := map[string]string{
			"User-Agent":                      "Google-Cloud-Tasks",
			"X-CloudTasks-QueueName":          path.Base(queue),
			"X-CloudTasks-TaskName":           id,
			"X-CloudTasks-TaskRetryCount":     strconv.Itoa(retries),
			"X-CloudTasks-TaskExecutionCount": strconv.Itoa(executions),
			"X-CloudTasks-TaskETA":            fmt.Sprintf("%d.%06d", at.Unix(), at.Nanosecond()/1000),
		}
		if code != 0 {
			headers["X-CloudTasks-TaskPreviousResponse"] = strconv.Itoa(code)
		}
		code = s.push(task, headers)
		if code/100 == 2 {
			break
		}
		if code != 0 && code < http.StatusInternalServerError {
			executions++
		}
		at = time.Now().Add(retryDelay)
	}
	return true
}

// push returns the status of the answer, or 0 if there was none.
func (s *Server) push(task *cloudtaskspb.Task, headers map[string]string) int {
	ctx, cancel := context.WithTimeout(s.running, cmp.Or(task.GetDispatchDeadline().AsDuration(), defaultDeadline))
	defer cancel()
	target := task.GetHttpRequest()
	request, err := http.NewRequestWithContext(ctx, method(target), target.GetUrl(), bytes.NewReader(target.GetBody()))
	if err != nil {
		return 0
	}
	for _, set := range []map[string]string{target.GetHeaders(), headers} {
		for key, value := range set {
			request.Header.Set(key, value)
		}
	}
	if oidc := target.GetOidcToken(); oidc != nil {
		request.Header.Set("Authorization", "Bearer "+NewClaims(oidc.GetServiceAccountEmail(), cmp.Or(oidc.GetAudience(), target.GetUrl())).Sign())
	}
	response, err := s.http.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}
