package notify

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/souk/souk/negotiation"
)

// patience bounds each step of a try.
const patience = 30 * time.Second

var errTooLate = errors.New("it could not be sent in time")

// final is a refusal that another try would meet too.
type final struct{ error }

// deferral is a refusal for now of one address, which says nothing of the others.
type deferral struct{ error }

func isFinal(err error) bool {
	_, is := errors.AsType[final](err)
	return is
}

// Turn runs a function on the goroutine that owns the Outbox, and returns once what it added to the batch is stored.
type Turn func(ctx context.Context, run func(now time.Time, out *negotiation.Batch)) error

// Deliver starts sending, until ctx ends. Each channel has a goroutine, so that a dead one does not hold up the other.
// Nobody waits for them at the end: a letter that was cut short is sent again at the next start.
func (o *Outbox) Deliver(ctx context.Context, turn Turn) {
	senders := map[Channel]func(context.Context, *letter) error{Mail: o.sendMail, Webhook: o.callWebhook}
	for channel, q := range o.queues {
		go o.drain(ctx, turn, q, senders[channel])
	}
}

func (o *Outbox) drain(ctx context.Context, turn Turn, q *queue, send func(context.Context, *letter) error) {
	var l *letter
	var failure error
	for {
		var resume time.Time
		if err := turn(ctx, func(now time.Time, out *negotiation.Batch) {
			if l != nil {
				o.settle(now, out, q, l, failure)
			}
			l, resume = o.next(now, out, q)
		}); err != nil {
			// The node is stopping, or stands still on a full disk.
			resume = time.Now().Add(time.Second)
		} else if l != nil {
			failure = send(ctx, l)
			continue
		}
		var due <-chan time.Time
		if !resume.IsZero() {
			due = time.After(time.Until(resume))
		}
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-q.stirred:
		}
	}
}

// readSecret reads a file at each use, so that a new password needs no restart.
func readSecret(key, path string) (string, error) {
	text, err := os.ReadFile(path)
	secret := strings.TrimRight(string(text), "\r\n")
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	if err != nil {
		return "", fmt.Errorf("%w; see %s under notify in souk.yaml", err, key)
	}
	return secret, nil
}
