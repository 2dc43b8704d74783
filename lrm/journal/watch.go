package journal

import (
	"path/filepath"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
)

// A journal without notifications is polled at a fraction of the time for which it has been quiet, so that a busy one
// is prompt and a hundred quiet ones are no burden on a file server.
const (
	fastestPoll = 10 * time.Millisecond
	slowestPoll = time.Second
	quietShare  = 8
)

// A Watcher tells readers when to read again. It takes one inotify instance for all its journals, and polls where
// there is none to be had.
type Watcher struct {
	notices *fsnotify.Watcher
	crowd   bool

	mu    sync.Mutex
	bells map[string]*Bell
}

// NewWatcher returns a watcher. Notifications only tell of writers on the same host.
func NewWatcher(sameHost bool) *Watcher {
	w := &Watcher{bells: map[string]*Bell{}}
	if sameHost {
		if notices, err := fsnotify.NewWatcher(); err == nil {
			w.notices = notices
			go w.relay()
		}
	}
	return w
}

// Close frees the watcher. Its bells are closed separately.
func (w *Watcher) Close() {
	if w.notices != nil {
		_ = w.notices.Close()
	}
}

func (w *Watcher) relay() {
	for {
		select {
		case e, open := <-w.notices.Events:
			if !open {
				return
			}
			w.mu.Lock()
			if b := w.bells[filepath.Dir(e.Name)]; b != nil {
				b.ring()
			}
			w.mu.Unlock()
		case <-w.notices.Errors: // The slowest poll makes up for a lost notice.
		}
	}
}

// A Bell rings on C when its journal may have grown, and except in a crowd at least once a second.
type Bell struct {
	C chan struct{}

	watcher  *Watcher
	dir      string
	notified bool
	active   time.Time
	timer    *time.Timer
}

// Watch returns the bell of the journal in dir, which must have no other open bell. It has rung once already.
func (w *Watcher) Watch(dir string) *Bell {
	b := &Bell{C: make(chan struct{}, 1), watcher: w, dir: filepath.Clean(dir), active: time.Now()}
	b.notified = w.notices != nil && w.notices.Add(b.dir) == nil
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bells[b.dir] = b
	b.timer = time.AfterFunc(b.pause(), b.poll)
	b.ring()
	return b
}

// Expect says that the journal is busy, or is about to be.
func (b *Bell) Expect() {
	if b.notified {
		return
	}
	b.watcher.mu.Lock()
	defer b.watcher.mu.Unlock()
	slow := b.pause() > fastestPoll
	if b.active = time.Now(); slow {
		b.timer.Reset(fastestPoll)
	}
}

// Close silences the bell.
func (b *Bell) Close() {
	if b.notified {
		_ = b.watcher.notices.Remove(b.dir) // It fails if the folder has gone, and the watch with it.
	}
	b.watcher.mu.Lock()
	defer b.watcher.mu.Unlock()
	delete(b.watcher.bells, b.dir)
	b.timer.Stop()
}

func (b *Bell) poll() {
	b.watcher.mu.Lock()
	defer b.watcher.mu.Unlock()
	if b.watcher.bells[b.dir] == b {
		b.ring()
		b.timer.Reset(b.pause())
	}
}

func (b *Bell) pause() time.Duration {
	if b.notified {
		return slowestPoll
	}
	return min(max(time.Since(b.active)/quietShare, fastestPoll), b.longestPause())
}

func (b *Bell) ring() {
	select {
	case b.C <- struct{}{}:
	default:
	}
}
