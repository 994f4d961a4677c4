package slim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/status"
)

// A daemon has what lasts as long as the run command. A reload replaces its generation.
type daemon struct {
	in        *invocation
	backEnds  *backEnds
	telemetry *telemetry

	stopping context.Context
	workers  *errgroup.Group
	current  atomic.Pointer[generation]

	storeOpened atomic.Bool
	requests    sync.RWMutex // held for reading by work that an HTTP request began
}

func (in *invocation) daemon(ctx context.Context) error {
	if err := in.load(ctx, in.checkDaemon); err != nil {
		return err
	}
	d := &daemon{in: in}
	d.workers, d.stopping = errgroup.WithContext(ctx)
	first, err := d.prepare(ctx)
	if err != nil {
		return err
	}
	d.current.Store(first)
	if address := in.config.HTTP.Listen; address != "" {
		server, err := in.listen(address, d)
		if err != nil {
			return fmt.Errorf("http.listen: %w", err)
		}
		// The server keeps answering during the drain. It closes after the queues, since closing a queue ends its open pushes.
		in.closers = slices.Insert(in.closers, min(1, len(in.closers)), io.Closer(server))
	}
	d.start(first, nil)

	stopHeartbeat := d.startHeartbeat()
	defer stopHeartbeat()
	d.reloadUntilStopped()
	err = d.workers.Wait()
	d.requests.Lock()
	defer d.requests.Unlock()
	return err
}

// prepare opens the back ends, and returns the first generation, not yet started.
func (d *daemon) prepare(ctx context.Context) (first *generation, err error) {
	in := d.in
	d.backEnds, err = in.open()
	if err != nil {
		return nil, err
	}
	if err := in.checkNothingStranded(ctx, d.backEnds, in.recipeNames(in.config)); err != nil {
		return nil, err
	}
	d.telemetry, err = in.startTelemetry(ctx, in.config.HTTP.Listen != "")
	if err != nil {
		return nil, err
	}
	if file := d.backEnds.storeFile; file != "" {
		in.log.Info("using the embedded store", "path", file)
	}
	if err := d.openStore(ctx); err != nil {
		in.maskedLog().Warn("the store cannot be used, so messages that need it will stay on their queue", "error", err)
	}
	return d.newGeneration(ctx, in.config, nil)
}

// openStore creates the store's file, unless that is done.
func (d *daemon) openStore(ctx context.Context) error {
	b := d.backEnds
	if b.storeFile == "" || d.storeOpened.Load() {
		return b.storeErr
	}
	_, err := b.store.Get(ctx)
	d.storeOpened.Store(err == nil)
	return err
}

// startHeartbeat shows the daemon in the status command until stop is called. A daemon
// that scales to zero has no heartbeat, since it gets no processor time between requests.
func (d *daemon) startHeartbeat() (stop func()) {
	b, in := d.backEnds, d.in
	ctx, cancel := context.WithCancel(context.Background())
	var beating sync.WaitGroup
	if b.store != nil && b.alarm == nil {
		self := status.Daemon{Version: buildVersion(), Config: absolute(in.flags.configPath), Listen: in.config.HTTP.Listen}
		log := in.maskedLog()
		beating.Go(func() { status.Beat(ctx, b.store, self, log) })
	}
	return func() {
		cancel()
		beating.Wait()
	}
}

func (d *daemon) options(c *loaded) []subscriber.Option {
	return d.in.options(c, slices.Concat(d.backEnds.options, d.telemetry.options)...)
}

// workOnRuns works on the runs that are due, for as long as a scheduler's push is open.
func (d *daemon) workOnRuns(ctx context.Context) error {
	d.requests.RLock()
	defer d.requests.RUnlock()
	if d.stopping.Err() != nil {
		return errors.New("this instance is draining")
	}
	g := d.current.Load()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.running, cancel)()
	defer context.AfterFunc(d.in.aborting, g.engine.Abort)()
	return g.engine.Work(ctx)
}

// inBackground runs work that outlives its HTTP request. The daemon waits for it before it closes the store.
func (d *daemon) inBackground(work func(context.Context)) {
	d.requests.RLock()
	go func() {
		defer d.requests.RUnlock()
		work(d.stopping)
	}()
}
