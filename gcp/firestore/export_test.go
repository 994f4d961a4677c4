package firestore

import "time"

// WithCheckInterval sets how often a store that is in use reads its schema again.
func WithCheckInterval(d time.Duration) Option { return func(s *Store) { s.checkInterval = d } }
