package fleet

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
)

// An allocation lives from its first command until its folder has been removed.
type allocation struct {
	fleet *Fleet
	tag   work.Tag
	dir   folder.Dir
	shape work.Shape
	log   *slog.Logger

	// wanted ends at Forget, and watched also when the allocation has ended.
	wanted, watched context.Context
	forget, unwatch context.CancelFunc

	outbox   *outbox
	listings chan listing
	answers  chan answer

	// The rest belongs to the goroutine that follows the allocation.
	fate fate
	// told is what the seller was last told of the job.
	told       lrm.Job
	submitting sync.WaitGroup
	cancelling *cancellation
}

// add begins an allocation's life with a Start, a Resume or a Forget. The caller holds the lock.
func (f *Fleet) add(first negotiation.Command) {
	a := &allocation{
		fleet: f, tag: first.Tag, dir: folder.Of(f.config.WorkDir, first.Tag), shape: first.Shape,
		log: f.config.Log.With("allocation", first.Tag), fate: fate{pace: f.pace}, outbox: newOutbox(),
		listings: make(chan listing, 1), answers: make(chan answer, 1),
	}
	if err := command.CheckTag(a.tag); err != nil {
		// Such a tag names no folder of ours, so nothing may be made or removed for it.
		if first.Verb != negotiation.Forget {
			f.workers.Go(func() { f.config.Notify(seller.News{Tag: a.tag, Ended: true, Refused: true, Reason: err.Error()}) })
		}
		return
	}
	a.wanted, a.forget = context.WithCancel(f.ctx)
	a.watched, a.unwatch = context.WithCancel(a.wanted)
	a.take(first)
	clash := f.allocations[a.tag] != nil
	f.allocations[a.tag] = a
	f.workers.Go(func() { a.live(first, clash) })
	if !f.polling {
		f.polling = true
		f.workers.Go(f.poll)
	}
}

func (a *allocation) take(c negotiation.Command) {
	switch c.Verb {
	case negotiation.Tell, negotiation.Stored:
		if a.watched.Err() == nil {
			a.outbox.put(c)
		}
	case negotiation.Stop:
		a.outbox.stop("it was cancelled")
	case negotiation.Forget:
		a.forget()
	default:
	}
}

func (a *allocation) live(first negotiation.Command, clash bool) {
	f := a.fleet
	ended := first.Verb != negotiation.Forget && a.watch(first, clash)
	a.unwatch()
	<-a.wanted.Done()
	if f.ctx.Err() == nil {
		a.discard(ended)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.allocations[a.tag] == a {
		delete(f.allocations, a.tag)
	}
}

// watch runs the allocation, and reports whether it saw the end.
func (a *allocation) watch(first negotiation.Command, clash bool) bool {
	if err := a.prepare(first, clash); err != nil {
		a.notify(seller.News{Ended: true, Refused: true, Reason: err.Error()})
		return !clash && !a.tried()
	}
	watcher := a.fleet.watcher
	if a.shape.Own && !a.fleet.config.Local {
		watcher = a.fleet.crowd
	}
	leave := a.fleet.disk.enter()
	bell := watcher.Watch(a.dir.Events())
	leave()
	defer bell.Close()
	var writing sync.WaitGroup
	defer writing.Wait()
	defer a.unwatch()
	writing.Go(func() { a.obey(bell) })

	events := newFeed(a, journal.Cursor(first.Cursor))
	for rung := a.await(bell); a.watched.Err() == nil; rung = a.await(bell) {
		if a.step(events, bell, rung) {
			return true
		}
	}
	return false
}

// await waits for anything to happen, and reports whether to read the journal. The bell and the listings are all the
// clock that fate needs.
func (a *allocation) await(bell *journal.Bell) (rung bool) {
	var cancelled chan struct{}
	if a.cancelling != nil && !a.cancelling.finished() {
		cancelled = a.cancelling.done
	}
	select {
	case <-bell.C:
		rung = true
	case l := <-a.listings:
		a.fate.listed(l.asked, l.jobs)
		// In a large crowd, the listing is the first to tell of a start or an end.
		rung = a.fate.owner != agent || a.fate.over != "" || a.fate.omissions > 0
	case s := <-a.answers:
		a.fate.submitted(s.at, s.id, s.err)
	case <-a.outbox.stopping:
	case <-cancelled:
	case <-a.watched.Done():
	}
	if reason := a.outbox.stopped(); reason != "" {
		a.fate.stop(reason)
	}
	return rung
}

// step does what is due and tells the seller what is new. It reports whether the allocation has ended.
func (a *allocation) step(events *feed, bell *journal.Bell, rung bool) bool {
	dead := a.act()
	var news seller.News
	if rung || dead {
		news.Events, news.Cursor = events.read(time.Now())
	}
	if events.heard {
		a.fate.claimed(agent)
	}
	if events.broken != nil {
		a.fate.stop(events.broken.Error())
	}
	if len(news.Events) > 0 {
		bell.Expect()
	}
	if events.more {
		ring(bell.C)
	}

	if job := (lrm.Job{ID: a.fate.id, Reason: a.fate.waits}); job != a.told {
		a.told, news.ID, news.Reason = job, job.ID, job.Reason
	}
	if events.bye {
		news.Ended, news.Reason = true, "its agent left"
	} else if dead && events.drained() {
		news.Ended, news.Refused, news.Reason = true, a.fate.refused && !events.heard, a.obituary(events)
	}
	if news.Ended && a.fate.leavesJob(events.bye) {
		a.cancel()
	}
	if news.Ended || news.ID != "" || len(news.Events) > 0 {
		a.notify(news)
	}
	return news.Ended
}

// act makes the moves that fate asks for, and reports whether nothing can be running.
func (a *allocation) act() (dead bool) {
	for {
		now := time.Now()
		if a.fate.suspect() {
			leave := a.fleet.disk.enter()
			a.fate.felt(now, a.dir.Pulse())
			leave()
		}
		switch a.fate.next(now) {
		case wait:
			return false
		case submit:
			a.submit()
		case claim:
			a.fate.claimed(a.claim())
		case fence:
			a.fence()
		case end:
			// With no batch system to clear up after a killed agent, it is the cancel that ends its tasks.
			return !a.fleet.config.Local || a.cancelling == nil || a.cancelling.finished()
		}
	}
}

// obituary says all that is known of why an allocation ended without a Bye.
func (a *allocation) obituary(events *feed) string {
	parts := []string{a.fate.reason()}
	defer a.fleet.disk.enter()()
	if words := folder.LastWords(a.dir.Path(lrm.LogFile)); words != "" {
		parts = append(parts, "its log ends: "+words)
	}
	if err := events.journal.Blocked(); err != nil && events.heard {
		parts = append(parts, "not all of its events could be read: "+err.Error())
	}
	return strings.Join(parts, "; ")
}

func (a *allocation) notify(n seller.News) {
	if a.watched.Err() != nil {
		return
	}
	n.Tag, n.Reason = a.tag, strings.ToValidUTF8(negotiation.Clip(n.Reason), "")
	if n.Ended {
		a.log.Info("allocation ended", "job", a.fate.id, "reason", n.Reason)
	}
	a.fleet.config.Notify(n)
}
