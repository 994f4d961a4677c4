package cloudtasks

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"regexp"
	"strings"
	"time"

	api "cloud.google.com/go/cloudtasks/apiv2"
	"cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/gcp"
	"github.com/subscriber/subscriber/gcp/internal/push"
	"github.com/subscriber/subscriber/gcp/internal/rpc"
)

const (
	maxTask = 1 << 20
	// maxDelay is the service's 30 days, less room for a clock that runs ahead.
	maxDelay         = 30*24*time.Hour - time.Hour
	dispatchDeadline = 30 * time.Minute // the longest allowed
)

// Config describes a [Queue] or an [Alarm].
type Config struct {
	// Queue is the full name: projects/PROJECT/locations/LOCATION/queues/QUEUE.
	Queue string
	// URL is where tasks are pushed.
	URL string
	// Auth is what tasks carry and pushes must have. Tasks carry an OIDC token
	// if it has a ServiceAccount, and otherwise its Token.
	Auth gcp.PushAuth
	// Endpoint is an emulator's host:port, reached without TLS or credentials.
	Endpoint string
	// ClientOptions go to Google's client.
	ClientOptions []option.ClientOption
	// Logger is told of refused pushes. The default is [slog.Default].
	Logger *slog.Logger
}

// A client creates the tasks of one Config, and has the gate that they will pass.
type client struct {
	config Config
	err    error // why no task can be created
	api    rpc.Lazy[*api.Client]
	gate   *push.Gate
}

func newClient(c Config) *client {
	c.Auth.Audience = cmp.Or(c.Auth.Audience, c.URL)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	var options []option.ClientOption
	if c.Endpoint != "" {
		options = []option.ClientOption{
			option.WithEndpoint(c.Endpoint),
			option.WithoutAuthentication(),
			option.WithGRPCDialOption(grpc.WithTransportCredentials(insecure.NewCredentials())),
		}
	}
	return &client{
		config: c,
		err:    c.check(),
		api:    rpc.Lazy[*api.Client]{Open: api.NewClient, Options: append(options, c.ClientOptions...)},
		gate:   push.NewGate(c.Queue, c.Auth, maxTask, c.Logger),
	}
}

var queueName = regexp.MustCompile(`^projects/[A-Za-z0-9:.-]+/locations/[A-Za-z0-9-]+/queues/[A-Za-z0-9-]{1,100}$`)

// CheckName reports a queue name that Cloud Tasks does not allow.
func CheckName(name string) error {
	if !queueName.MatchString(name) {
		return fmt.Errorf("the Cloud Tasks queue %q must be projects/PROJECT/locations/LOCATION/queues/QUEUE", name)
	}
	return nil
}

func (c Config) check() error {
	if err := CheckName(c.Queue); err != nil {
		return fmt.Errorf("%w: %w", subscriber.ErrRefused, err)
	}
	// The URL is left out of the error, since it may hold a password.
	if u, err := url.Parse(c.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("%w: %s needs an http:// or https:// URL to push to", subscriber.ErrRefused, c.Queue)
	}
	return nil
}

func (c *client) get() (*api.Client, error) {
	if c.err != nil {
		return nil, c.err
	}
	return c.api.Get()
}

func (c *client) exists(ctx context.Context) error {
	tasks, err := c.get()
	if err != nil {
		return err
	}
	_, err = tasks.GetQueue(ctx, &cloudtaskspb.GetQueueRequest{Name: c.config.Queue}, rpc.Once)
	return rpc.Exists(c.config.Queue, err)
}

type task struct {
	id      string    // empty for one that the service names, which is quicker
	at      time.Time // zero for now
	headers map[string]string
	body    []byte
}

// create returns nil if a task with this ID has been created, now or before.
func (c *client) create(ctx context.Context, t task) error {
	request := &cloudtaskspb.CreateTaskRequest{Parent: c.config.Queue, Task: c.encode(t)}
	if size := proto.Size(request); size > maxTask {
		return fmt.Errorf("%w: %d bytes, over Cloud Tasks' limit of %d", subscriber.ErrTooLarge, size, maxTask)
	}
	tasks, err := c.get()
	if err != nil {
		return err
	}
	_, err = tasks.CreateTask(ctx, request, rpc.Once)
	if t.id != "" && status.Code(err) == codes.AlreadyExists {
		return nil
	}
	// The service does not look into a body: size apart, the fault is in the set-up.
	invalid := subscriber.ErrRefused
	if strings.Contains(status.Convert(err).Message(), "too large") {
		invalid = subscriber.ErrTooLarge
	}
	return rpc.Error(c.config.Queue, err, invalid)
}

func (c *client) encode(t task) *cloudtaskspb.Task {
	request := &cloudtaskspb.HttpRequest{Url: c.config.URL, HttpMethod: cloudtaskspb.HttpMethod_POST, Headers: map[string]string{}, Body: t.body}
	maps.Copy(request.Headers, t.headers)
	if auth := c.config.Auth; auth.ServiceAccount != "" {
		token := &cloudtaskspb.OidcToken{ServiceAccountEmail: auth.ServiceAccount, Audience: auth.Audience}
		request.AuthorizationHeader = &cloudtaskspb.HttpRequest_OidcToken{OidcToken: token}
	} else if auth.Token != "" {
		request.Headers["Authorization"] = "Bearer " + auth.Token
	}
	encoded := &cloudtaskspb.Task{
		MessageType:      &cloudtaskspb.Task_HttpRequest{HttpRequest: request},
		DispatchDeadline: durationpb.New(dispatchDeadline),
		// A task that runs out of attempts is deleted, so it is given no limit.
		RetryConfig: &cloudtaskspb.RetryConfig{
			MaxAttempts:  -1,
			MinBackoff:   durationpb.New(time.Second),
			MaxBackoff:   durationpb.New(time.Minute),
			MaxDoublings: 6,
		},
	}
	if t.id != "" {
		encoded.Name = c.config.Queue + "/tasks/" + t.id
	}
	if !t.at.IsZero() {
		encoded.ScheduleTime = timestamppb.New(t.at)
	}
	return encoded
}
