//go:build linux

package agent

import "time"

const (
	firstPause   = time.Second
	longestPause = 6 * time.Hour
	// shortestMemory outlasts the gaps between the pods of a frequent CronJob.
	shortestMemory = 10 * time.Minute
)

// backoff spaces out the passes of one scope, so that no tenant, CronJob or
// forgetful storage can keep the agent walking.
type backoff struct {
	pause time.Duration
	until time.Time
	// walked says that a pass met data, so that the count is worth keeping when no pod is left.
	walked bool
}

// count notes one more pass. The next may begin a pause after from.
func (b *backoff) count(from time.Time, walked bool) {
	if b.forgotten(from) {
		*b = backoff{}
	}
	b.walked = b.walked || walked
	b.pause = min(max(firstPause, 2*b.pause), longestPause)
	b.until = from.Add(b.pause)
}

func (b *backoff) forgotten(now time.Time) bool {
	return now.Sub(b.until) > max(shortestMemory, 2*b.pause)
}
