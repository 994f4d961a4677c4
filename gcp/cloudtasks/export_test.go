package cloudtasks

import "time"

// SetWait sets how long a push waits for a Receive.
func (q *Queue) SetWait(d time.Duration) { q.bridge.Wait = d }
