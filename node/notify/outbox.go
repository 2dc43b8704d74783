// Package notify tells users about their jobs, by mail and by webhook, and lets them answer advice from afar.
//
// An Outbox belongs to the goroutine that owns the site's machine. It writes a notice into the batch that
// holds its cause, so a crash loses both or neither. Deliver then sends from other goroutines, at least once, and nothing
// waits for it. A notice of advice that waits carries a token (token.go), which comes back in a reply (reply.go) or from a
// page (pages.go).
package notify

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/config"
)

const (
	lettersKey = "notify/letter/"
	// maxWaiting is for each account and channel, so that one user's flood costs no other a notice.
	maxWaiting = 1000
	// A letter is tried for keptFor, with pauses that double up to maxPause.
	keptFor  = 24 * time.Hour
	maxPause = 5 * time.Minute
	// A job's advice can change at every round. After freeAsks notices of it, one more goes in each askEvery.
	freeAsks = 10
	askEvery = 10 * time.Minute
)

// Channel is a way to send notices.
type Channel string

// The channels.
const (
	Mail    Channel = "mail"
	Webhook Channel = "webhook"
)

// letter is a notice as one channel sends it.
type letter struct {
	Number  uint64    `msgpack:"number"`
	ID      string    `msgpack:"id"`
	Channel Channel   `msgpack:"channel"`
	At      time.Time `msgpack:"at"`
	Expires time.Time `msgpack:"expires"`
	Job     string    `msgpack:"job"`
	User    string    `msgpack:"user,omitempty"`
	// Asks is the advice that it has a token for, if any.
	Asks    string `msgpack:"asks,omitempty"`
	To      string `msgpack:"to,omitempty"`
	Subject string `msgpack:"subject,omitempty"`
	Body    string `msgpack:"body"`
}

func (l *letter) key() string { return lettersKey + negotiation.Padded(l.Number) }

// Tally counts a channel's notices since the node started.
type Tally struct{ Waiting, Sent, Failures, Dropped int }

// pause counts the failures since the last success, and says when to try again.
type pause struct {
	setbacks int
	resume   time.Time
}

// queue is one channel's letters, in the order of sending.
type queue struct {
	letters []*letter
	// pause holds up the whole channel, and each of deferred only the letters to one address.
	pause    pause
	deferred map[string]pause
	// rested is when each job will have all its freeAsks again.
	rested map[string]time.Time
	tally  Tally
	// stirred wakes the channel's goroutine.
	stirred chan struct{}
}

// Outbox is the notices that have not been sent, and the tokens that have not been used.
type Outbox struct {
	settings config.Notify
	log      *slog.Logger
	// queues has the channels that are set up. The map itself never changes.
	queues  map[Channel]*queue
	last    uint64
	tickets map[string]ticket
}

// Open returns the outbox as its records left it. Letters of a channel that is no longer set up stay on disk.
func Open(settings config.Notify, records negotiation.Reader, log *slog.Logger) (o *Outbox, err error) {
	o = &Outbox{settings: settings, log: log, queues: map[Channel]*queue{}}
	for channel, address := range map[Channel]string{Mail: settings.SMTP, Webhook: settings.Webhook} {
		if address != "" {
			o.queues[channel] = &queue{deferred: map[string]pause{}, rested: map[string]time.Time{}, stirred: make(chan struct{}, 1)}
		}
	}
	if o.tickets, err = negotiation.Load[ticket](records, ticketsKey); err != nil {
		return nil, err
	}
	return o, negotiation.Each(records, lettersKey, func(_ string, l *letter) error {
		if o.last = l.Number; o.queues[l.Channel] != nil {
			o.queues[l.Channel].letters = append(o.queues[l.Channel].letters, l)
		}
		return nil
	})
}

// Complete fills in the site's defaults for a new job, and says what of the job's own wishes cannot be met. Any goroutine may call it.
func (o *Outbox) Complete(spec *job.Spec) (remarks []string) {
	n, asked := &spec.Notices, spec.Notices
	if len(n.Events) == 0 && n.Mail != "" {
		n.Events = []job.Event{job.OnAdvice, job.OnEnd}
	} else if len(n.Events) == 0 && !spec.Probe {
		n.Events = o.settings.Events
	}
	if spec.User == "" {
		n.Mail = cmp.Or(n.Mail, o.settings.To)
	}
	mails, hooks := o.queues[Mail] != nil, o.queues[Webhook] != nil
	switch {
	case n.Silent(), asked.Silent() && asked.Mail == "":
	case !mails && (asked.Mail != "" || !hooks):
		return []string{"no mail will be sent: the site's souk.yaml names no server under notify"}
	case n.Mail == "" && !hooks:
		return []string{"no mail will be sent: give an address with --mail-user"}
	}
	return nil
}

// Milestone posts the notice of a job that has just begun or ended, if its user wants one.
func (o *Outbox) Milestone(now time.Time, out *negotiation.Batch, wanted job.Notices, status api.Status) {
	event := job.OnBegin
	if status.State == api.Failed || status.State == api.Skipped {
		event = job.OnFail
	} else if status.State.Ended() {
		event = job.OnEnd
	}
	if wanted.Wants(event) || event == job.OnFail && wanted.Wants(job.OnEnd) {
		o.post(now, out, wanted.Mail, "", api.Notice{Event: event, Status: status})
	}
}

func (o *Outbox) post(now time.Time, out *negotiation.Batch, address, dashboard string, notice api.Notice) {
	// The folder is a path on the user's machine, and nobody else's business.
	notice.ID, notice.At, notice.Status.Into = rand.Text(), now, ""
	notice.Text = headline(notice)
	for channel := range o.queues {
		l := &letter{ID: notice.ID, Channel: channel, At: now, Expires: now.Add(keptFor), Job: notice.Status.Job, User: notice.Status.User}
		if channel == Mail {
			if l.To = address; address == "" {
				continue
			}
		}
		notice := notice
		if notice.Question != nil {
			l.Asks = notice.Question.Advice
			if notice.Token = o.issue(now, out, *notice.Question, l); dashboard != "" {
				notice.AnswerURL = dashboard + PagesPath + notice.Token
			}
		}
		o.write(l, notice)
		o.enqueue(out, l)
	}
}

func (o *Outbox) enqueue(out *negotiation.Batch, l *letter) {
	q := o.queues[l.Channel]
	if q.waitingFor(l.User) >= maxWaiting {
		o.drop(q, l, fmt.Errorf("%d of its user's notices are waiting already", maxWaiting))
		return
	}
	o.last++
	l.Number, q.letters = o.last, append(q.letters, l)
	negotiation.Put(out, l.key(), l)
	select {
	case q.stirred <- struct{}{}:
	default:
	}
}

func (q *queue) waitingFor(user string) (n int) {
	for _, l := range q.letters {
		if l.User == user {
			n++
		}
	}
	return n
}

func (o *Outbox) drop(q *queue, l *letter, why error) {
	q.tally.Dropped++
	o.log.Warn("a notice was given up", "job", l.Job, "by", l.Channel, "error", why)
}

func (q *queue) remove(out *negotiation.Batch, goes func(*letter) bool) {
	q.letters = slices.DeleteFunc(q.letters, func(l *letter) bool {
		gone := goes(l)
		if gone {
			out.Delete(l.key())
		}
		return gone
	})
}

// next returns the letter to send now. If there is none, resume is when to ask again, or zero to wait for a new one.
func (o *Outbox) next(now time.Time, out *negotiation.Batch, q *queue) (l *letter, resume time.Time) {
	q.remove(out, func(l *letter) bool {
		late := now.After(l.Expires)
		if late {
			o.drop(q, l, errTooLate)
		}
		return late
	})
	maps.DeleteFunc(q.deferred, func(_ string, p pause) bool { return now.Sub(p.resume) > keptFor })
	maps.DeleteFunc(q.rested, func(_ string, at time.Time) bool { return now.After(at) })
	for _, l := range q.letters {
		if due := q.due(l); !due.After(now) {
			return l, time.Time{}
		} else if resume.IsZero() || due.Before(resume) {
			resume = due
		}
	}
	return nil, resume
}

// due is the first time at which a letter may be tried.
func (q *queue) due(l *letter) time.Time {
	due := later(q.pause.resume, q.deferred[l.To].resume)
	if l.Asks != "" {
		due = later(due, q.rested[l.Job].Add(-(freeAsks-1)*askEvery))
	}
	return due
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// lengthen counts one more failure.
func (p pause) lengthen(now time.Time) pause {
	return pause{p.setbacks + 1, now.Add(negotiation.Backoff(p.setbacks, time.Second, maxPause))}
}

// settle records how a try ended.
func (o *Outbox) settle(now time.Time, out *negotiation.Batch, q *queue, l *letter, failure error) {
	switch {
	case failure == nil:
		if q.tally.Sent++; l.Asks != "" {
			q.rested[l.Job] = later(q.rested[l.Job], now).Add(askEvery)
		}
	case isFinal(failure):
		o.drop(q, l, failure)
	default:
		if _, alone := errors.AsType[deferral](failure); alone {
			q.pause, q.deferred[l.To] = pause{}, q.deferred[l.To].lengthen(now)
		} else {
			q.pause = q.pause.lengthen(now)
		}
		o.log.Warn("a notice was not sent, and will be tried again", "job", l.Job, "by", l.Channel, "in", q.due(l).Sub(now), "error", failure)
		q.tally.Failures++
		// The fault may lie with this letter. Its job's letters keep their order, behind those of other jobs.
		others := slices.DeleteFunc(slices.Clone(q.letters), func(other *letter) bool { return other.Job == l.Job })
		q.letters = slices.Concat(others, slices.DeleteFunc(q.letters, func(other *letter) bool { return other.Job != l.Job }))
		return
	}
	q.pause = pause{}
	delete(q.deferred, l.To)
	q.remove(out, func(other *letter) bool { return other == l })
}

// Tallies has each channel that is set up.
func (o *Outbox) Tallies() map[Channel]Tally {
	tallies := map[Channel]Tally{}
	for channel, q := range o.queues {
		q.tally.Waiting = len(q.letters)
		tallies[channel] = q.tally
	}
	return tallies
}
