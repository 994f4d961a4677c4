package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/subscriber/subscriber/store"
)

const (
	// spareConnections is how many connections a store opens beside a program's pool when that is in full use.
	spareConnections = 2
	// poolPatience is how long a call waits for the program's pool before it takes a spare connection.
	poolPatience = 50 * time.Millisecond
)

// pools are a store's connections. Transactional steps can hold all of theirs
// for long, so the store's commits and renewals must never depend on those.
type pools struct {
	own   *pgxpool.Pool // only for the store's calls
	steps *pgxpool.Pool // the program's pool, if there is one
}

// connections returns the pools, which connect when they are first used.
func (s *Store) connections() (pools, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return pools{}, errClosed
	}
	var err error
	switch {
	case s.pools.own != nil:
	case s.programPool != nil:
		s.pools, err = poolsBeside(s.open, s.programPool)
	default:
		s.pools, err = poolsFor(s.open, s.url)
	}
	return s.pools, err
}

func poolsFor(ctx context.Context, url string) (pools, error) {
	config, err := parseURL(url)
	if err != nil {
		return pools{}, fmt.Errorf("the URL is %w: %w", store.ErrRefused, err)
	}
	own, err := newPool(ctx, config)
	if err != nil {
		return pools{}, err
	}
	steps, err := newPool(ctx, onDemand(own))
	if err != nil {
		own.Close()
		return pools{}, err
	}
	return pools{own: own, steps: steps}, nil
}

func poolsBeside(ctx context.Context, program *pgxpool.Pool) (pools, error) {
	config := onDemand(program)
	config.MaxConns = spareConnections
	config.ConnConfig.OnNotification = nil // the program's handler would swallow the store's notifications
	own, err := newPool(ctx, config)
	return pools{own: own, steps: program}, err
}

// onDemand returns the settings of a pool, but for the connections that it keeps open unused.
func onDemand(pool *pgxpool.Pool) *pgxpool.Config {
	config := pool.Config()
	config.MinConns = 0
	config.MinIdleConns = 0
	return config
}

func newPool(ctx context.Context, config *pgxpool.Config) (*pgxpool.Pool, error) {
	config.PingTimeout = cmp.Or(config.PingTimeout, 3*time.Second)
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 10*time.Second)
	return pgxpool.NewWithConfig(ctx, config)
}

// acquire returns a connection for one of the store's calls, and the pool that it is from.
func (s *Store) acquire(ctx context.Context) (*pgxpool.Conn, *pgxpool.Pool, error) {
	p, err := s.connections()
	if err != nil {
		return nil, nil, err
	}
	if program := s.programPool; program != nil && hasRoom(program.Stat()) {
		briefly, cancel := context.WithTimeout(ctx, poolPatience)
		defer cancel()
		if conn, err := program.Acquire(briefly); err == nil {
			return conn, program, nil
		}
	}
	conn, err := p.own.Acquire(ctx)
	return conn, p.own, err
}

func hasRoom(pool *pgxpool.Stat) bool { return pool.AcquiredConns() < pool.MaxConns() }

// parseURL never quotes the URL: in a malformed one, any part may be the password.
func parseURL(url string) (*pgxpool.Config, error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(url), "://")
	if !found || scheme != "postgres" && scheme != "postgresql" {
		return nil, errors.New("it must begin with postgres://")
	}
	const escape = "special characters in the password must be percent-encoded"
	// An @ is in place only as the end of the credentials, or in the query.
	afterCredentials := rest[strings.IndexAny(rest, "@/")+1:]
	if beforeQuery, _, _ := strings.Cut(afterCredentials, "?"); strings.Contains(beforeQuery, "@") {
		return nil, errors.New("it has a stray @; " + escape)
	}
	config, err := pgxpool.ParseConfig(scheme + "://" + rest)
	if bad, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		bad.ConnString = ""
		cause, _, _ := strings.Cut(strings.TrimPrefix(bad.Error(), "cannot parse ``: "), " (")
		return nil, fmt.Errorf("%s (%s)", cause, escape)
	}
	return config, err
}
