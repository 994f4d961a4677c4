// Package faketasks stands in for Cloud Tasks in tests: a loopback gRPC server
// on the official service definitions, which checks tasks as the service's
// documentation says and pushes them to loopback addresses.
package faketasks

import (
	"context"
	"crypto/rand"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// A Server has every queue whose name is well formed.
type Server struct {
	// Addr is the host:port to give as the endpoint.
	Addr string

	running context.Context
	pushes  sync.WaitGroup
	http    *http.Client

	mu      sync.Mutex
	pending map[string]*cloudtaskspb.Task
	taken   map[string]bool // names stay taken after their tasks have run
	fault   error
}

// Start starts a server, which stops with the test.
func Start(tb testing.TB) *Server {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	s := &Server{
		Addr:    listener.Addr().String(),
		running: tb.Context(), // ends before any cleanup waits for an open push
		http:    pushClient(),
		pending: map[string]*cloudtaskspb.Task{},
		taken:   map[string]bool{},
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	cloudtaskspb.RegisterCloudTasksServer(server, service{Server: s})
	go func() { _ = server.Serve(listener) }()
	tb.Cleanup(func() {
		server.Stop()
		s.pushes.Wait()
		s.http.CloseIdleConnections()
	})
	return s
}

// Pending counts the tasks that are scheduled, being pushed or waiting for a retry.
func (s *Server) Pending() int { return len(s.Tasks()) }

// Tasks returns the pending tasks, in no order. They must not be changed.
func (s *Server) Tasks() []*cloudtaskspb.Task {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.pending))
}

// Fail makes every call fail with this code, until it is given codes.OK.
func (s *Server) Fail(code codes.Code) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = status.Error(code, "failing as the test asked")
}

type service struct {
	cloudtaskspb.UnimplementedCloudTasksServer
	*Server
}

func (s service) GetQueue(_ context.Context, r *cloudtaskspb.GetQueueRequest) (*cloudtaskspb.Queue, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !queueName.MatchString(r.GetName()) {
		return nil, status.Error(codes.InvalidArgument, "malformed queue name")
	}
	return &cloudtaskspb.Queue{Name: r.GetName(), State: cloudtaskspb.Queue_RUNNING}, s.fault
}

func (s service) CreateTask(_ context.Context, r *cloudtaskspb.CreateTaskRequest) (*cloudtaskspb.Task, error) {
	if fault := check(r); fault != "" {
		return nil, status.Error(codes.InvalidArgument, fault)
	}
	task := r.GetTask()
	if task.GetName() == "" {
		task.Name = r.GetParent() + "/tasks/" + rand.Text()
	}
	if task.GetScheduleTime().AsTime().Before(time.Now()) {
		task.ScheduleTime = timestamppb.Now()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fault != nil {
		return nil, s.fault
	}
	if s.taken[task.GetName()] {
		return nil, status.Error(codes.AlreadyExists, "a task with this name exists, or did recently")
	}
	s.taken[task.GetName()] = true
	s.pending[task.GetName()] = task
	s.pushes.Go(func() {
		if s.dispatch(task) {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.pending, task.GetName())
		}
	})
	return &cloudtaskspb.Task{Name: task.GetName(), ScheduleTime: task.GetScheduleTime(), View: cloudtaskspb.Task_BASIC}, nil
}
