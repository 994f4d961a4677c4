package rabbitmq

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

// generation is how many fingerprints are collected before those of the generation before are dropped.
const generation = 1 << 15

// identities gives IDs to the messages of other producers, since the broker has
// none. In doubt it makes a new one: that may repeat a job, where a shared ID
// would lose one.
type identities struct {
	mu            sync.Mutex
	recent, older map[fingerprint]*group
}

// A fingerprint is the same on each delivery of a message.
type fingerprint [16]byte

// A group is the messages that share a fingerprint.
type group struct {
	several bool     // more than one has been seen
	claims  []*claim // not yet acked
}

// A claim is an ID lent to one delivery.
type claim struct {
	id         string
	group      *group
	connection context.Context // ends when the broker has the message back
	freed      bool
}

func (c *claim) requeued() bool { return c.freed || c.connection.Err() != nil }

func (ids *identities) claim(connection context.Context, m subscriber.Message, wire *amqp.Delivery) *claim {
	key := fingerprintOf(m, wire)
	ids.mu.Lock()
	defer ids.mu.Unlock()
	g, known := ids.groupOf(key)
	c := &claim{group: g, connection: connection}
	if wire.Redelivered {
		if i := slices.IndexFunc(g.claims, (*claim).requeued); i >= 0 {
			c.id = g.claims[i].id
			g.claims[i] = c
			return c
		}
	}
	sentAgain := known && !wire.Redelivered
	if sentAgain || len(g.claims) > 0 {
		g.several = true
	}
	if wire.MessageId != "" && !g.several {
		c.id = hex.EncodeToString(key[:]) // any process would give it this one
	} else {
		c.id = rand.Text()
	}
	if len(g.claims) >= generation { // those that went to other subscribers are never acked here
		g.claims = slices.DeleteFunc(g.claims, (*claim).requeued)
	}
	g.claims = append(g.claims, c)
	return c
}

func (ids *identities) groupOf(key fingerprint) (g *group, known bool) {
	if g, known := ids.recent[key]; known {
		return g, true
	}
	g, known = ids.older[key]
	if !known {
		g = &group{}
	}
	if ids.recent == nil || len(ids.recent) >= generation {
		ids.older = ids.recent
		ids.recent = map[fingerprint]*group{}
	}
	ids.recent[key] = g
	return g, known
}

// free keeps the ID for the message's next delivery.
func (ids *identities) free(c *claim) {
	if c != nil {
		ids.mu.Lock()
		defer ids.mu.Unlock()
		c.freed = true
	}
}

// drop forgets the ID of an acked message.
func (ids *identities) drop(c *claim) {
	if c != nil {
		ids.mu.Lock()
		defer ids.mu.Unlock()
		c.group.claims = slices.DeleteFunc(c.group.claims, func(other *claim) bool { return other == c })
	}
}

func fingerprintOf(m subscriber.Message, wire *amqp.Delivery) fingerprint {
	h := sha256.New()
	fmt.Fprintf(h, "%d %q %q", wire.Timestamp.Unix(), wire.Type, wire.AppId)
	for _, key := range slices.Sorted(maps.Keys(m.Headers)) {
		if !byBroker(strings.TrimPrefix(key, headerPrefix)) {
			fmt.Fprintf(h, "%q%q", key, m.Headers[key])
		}
	}
	h.Write([]byte{0})
	h.Write(m.Body)
	return fingerprint(h.Sum(nil))
}

// messageIDFor returns the UUID that stands in for a missing message_id. It lasts as long as the ID does.
func messageIDFor(id string) string { return uuid.NewSHA1(uuid.NameSpaceOID, []byte(id)).String() }
