package notify

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/api"
)

const ticketsKey = "notify/ticket/"

// ErrToken does not say which, since a stranger may be asking.
var ErrToken = errors.New("this token is unknown, has been used or has expired; 'souk advice' shows what waits now")

// ticket is what a token stands for. It is kept under the token's hash, so once its letter has gone no record can answer.
type ticket struct {
	Advice  string    `msgpack:"advice"`
	Job     string    `msgpack:"job"`
	Text    string    `msgpack:"text"`
	Expires time.Time `msgpack:"expires"`
	// To is the address that it was mailed to, if it was.
	To string `msgpack:"to,omitempty"`
}

func hashOf(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Ask posts advice that waits for its user, if they want to hear of it. It voids earlier tokens for that advice, whose
// letters showed other terms. No token outlasts a day.
func (o *Outbox) Ask(now time.Time, out *negotiation.Batch, wanted job.Notices, status api.Status, q api.Question) {
	o.Withdraw(out, q.Advice)
	if limit := now.Add(keptFor); q.Expires.IsZero() || q.Expires.After(limit) {
		q.Expires = limit
	}
	if wanted.Wants(job.OnAdvice) {
		o.post(now, out, wanted.Mail, api.Notice{Event: job.OnAdvice, Status: status, Question: &q})
	}
}

// Withdraw voids the tokens and unsent letters of advice that no longer waits.
func (o *Outbox) Withdraw(out *negotiation.Batch, advice string) {
	o.void(out, func(t ticket) bool { return t.Advice == advice })
	for _, q := range o.queues {
		q.remove(out, func(l *letter) bool { return l.Asks == advice })
	}
}

func (o *Outbox) void(out *negotiation.Batch, goes func(ticket) bool) {
	maps.DeleteFunc(o.tickets, func(hash string, t ticket) bool {
		gone := goes(t)
		if gone {
			out.Delete(ticketsKey + hash)
		}
		return gone
	})
}

func (o *Outbox) issue(now time.Time, out *negotiation.Batch, q api.Question, address string) (token string) {
	o.void(out, func(t ticket) bool { return now.After(t.Expires) })
	token = rand.Text()
	hash, t := hashOf(token), ticket{q.Advice, q.Job, q.Text, q.Expires, address}
	o.tickets[hash] = t
	negotiation.Put(out, ticketsKey+hash, t)
	return token
}

// Question returns what a token would answer, and changes nothing.
func (o *Outbox) Question(now time.Time, token string) (api.Question, error) {
	t, found := o.tickets[hashOf(token)]
	if !found || now.After(t.Expires) {
		return api.Question{}, ErrToken
	}
	return api.Question{Advice: t.Advice, Job: t.Job, Text: t.Text, Expires: t.Expires}, nil
}

// Redeem has apply answer a token's advice. If that succeeds, every token for the advice is spent in the same batch.
func (o *Outbox) Redeem(now time.Time, out *negotiation.Batch, token, sender string, apply func(api.Question) error) error {
	q, err := o.Question(now, token)
	if err != nil {
		return err
	}
	if sender != "" && !strings.EqualFold(sender, o.tickets[hashOf(token)].To) {
		return fmt.Errorf("%w: reply from the address that the notice was sent to", ErrSender)
	}
	if err = apply(q); err == nil {
		o.Withdraw(out, q.Advice)
	}
	return err
}

// ErrSender keeps a notice that was forwarded or copied from being answered by mistake.
var ErrSender = errors.New("the reply comes from another address")
