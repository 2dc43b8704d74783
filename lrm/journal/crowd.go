package journal

import "time"

const (
	// crowdShare is each journal's part of a pause, so that the quiet journals of a crowd take 100 polls a second at most.
	crowdShare = 10 * time.Millisecond
	// Within that, the end of a silence is noticed after promptPoll, or after a promptShare of its length.
	promptPoll  = 100 * time.Millisecond
	promptShare = 500
)

// NewCrowdWatcher returns a watcher for any number of journals that fall silent while one task runs. It polls a few
// promptly, and thousands so rarely that their reader needs another hint of the end. It need not be closed.
func NewCrowdWatcher() *Watcher {
	w := NewWatcher(false)
	w.crowd = true
	return w
}

// longestPause is for a journal without notifications. The caller holds the watcher's lock.
func (b *Bell) longestPause() time.Duration {
	if !b.watcher.crowd {
		return slowestPoll
	}
	prompt := min(max(time.Since(b.active)/promptShare, promptPoll), slowestPoll)
	return max(prompt, time.Duration(len(b.watcher.bells))*crowdShare)
}
