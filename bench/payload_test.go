package bench

import (
	"encoding/base64"
	"math/rand/v2"
	"sync/atomic"
)

// noise hands out random bytes and text that no database can compress. They
// are made beforehand, and repeat only after some megabytes.
type noise struct {
	pool   string
	offset atomic.Int64
}

func newNoise(w workload) *noise {
	if w.inputBytes == 0 && w.outputBytes == 0 {
		return new(noise)
	}
	random := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random) // which never fails
	if w.binary {
		return &noise{pool: string(random)}
	}
	return &noise{pool: base64.StdEncoding.EncodeToString(random)}
}

func (n *noise) take(size int) string {
	if size == 0 {
		return ""
	}
	start := int(n.offset.Add(int64(size)) % int64(len(n.pool)-size))
	return n.pool[start : start+size]
}
