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

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/subscriber/subscriber"
)

// generation bounds memory: from one to two times this many fingerprints are kept.
const generation = 1 << 15

// identities gives IDs to the messages of other producers, since the broker has
// none. In doubt it makes a new one: that may repeat a job, where a shared ID
// would lose one.
type identities struct {
	mu            sync.Mutex
	recent, older map[fingerprint]*family
}

// A fingerprint is the same on each delivery of a message.
type fingerprint [16]byte

// A family is the messages that share a fingerprint.
type family struct {
	several bool     // more than one has been seen
	claims  []*claim // not yet acked
}

// A claim is an ID lent to one delivery.
type claim struct {
	id     string
	family *family
	link   context.Context
	freed  bool
}

func (c *claim) requeued() bool { return c.freed || c.link.Err() != nil }

func (ids *identities) claim(link context.Context, m subscriber.Message, wire *amqp.Delivery) *claim {
	key := fingerprintOf(m, wire)
	ids.mu.Lock()
	defer ids.mu.Unlock()
	f, known := ids.family(key)
	c := &claim{family: f, link: link}
	if wire.Redelivered {
		if i := slices.IndexFunc(f.claims, (*claim).requeued); i >= 0 {
			c.id, f.claims[i] = f.claims[i].id, c
			return c
		}
	}
	f.several = f.several || known && !wire.Redelivered || len(f.claims) > 0
	if wire.MessageId != "" && !f.several {
		c.id = hex.EncodeToString(key[:]) // any process would give it this one
	} else {
		c.id = rand.Text()
	}
	if len(f.claims) >= generation { // those that went to other subscribers are never acked here
		f.claims = slices.DeleteFunc(f.claims, (*claim).requeued)
	}
	f.claims = append(f.claims, c)
	return c
}

func (ids *identities) family(key fingerprint) (f *family, known bool) {
	if f, known = ids.recent[key]; known {
		return f, true
	}
	if f, known = ids.older[key]; !known {
		f = &family{}
	}
	if ids.recent == nil || len(ids.recent) >= generation {
		ids.older, ids.recent = ids.recent, map[fingerprint]*family{}
	}
	ids.recent[key] = f
	return f, known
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
		c.family.claims = slices.DeleteFunc(c.family.claims, func(other *claim) bool { return other == c })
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
