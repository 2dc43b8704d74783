package notify

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/api"
)

const ticketsKey = "notify/ticket/"

var (
	// ErrToken does not say which, since a stranger may be asking.
	ErrToken = errors.New("this token is unknown, has been used or has expired; 'souk advice' shows what waits now")
	// ErrSender keeps a notice that was forwarded or copied from being answered by mistake.
	ErrSender = errors.New("the reply comes from another address than the one that the notice was sent to")
)

// ticket is what a token stands for. It is kept under the token's hash, so once its letter has gone no record can answer.
type ticket struct {
	Advice  string    `msgpack:"advice"`
	Job     string    `msgpack:"job"`
	User    string    `msgpack:"user,omitempty"`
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
// letters showed other terms. A token lasts as long as a letter is tried. dashboard is where Pages can be reached, if anywhere.
func (o *Outbox) Ask(now time.Time, out *negotiation.Batch, wanted job.Notices, status api.Status, q api.Question, dashboard string) {
	o.Withdraw(out, q.Advice)
	if q.Expires = now.Add(keptFor); wanted.Wants(job.OnAdvice) {
		o.post(now, out, wanted.Mail, dashboard, api.Notice{Event: job.OnAdvice, Status: status, Question: &q})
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

func (o *Outbox) issue(now time.Time, out *negotiation.Batch, q api.Question, l *letter) (token string) {
	o.void(out, func(t ticket) bool { return now.After(t.Expires) })
	token = rand.Text()
	hash, t := hashOf(token), ticket{Advice: q.Advice, Job: q.Job, User: l.User, Text: q.Text, Expires: q.Expires, To: l.To}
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

// Redeem has apply answer a token's advice. If that succeeds, every token for the advice is spent in the same batch, and a
// reply is confirmed by mail.
func (o *Outbox) Redeem(now time.Time, out *negotiation.Batch, token string, answer api.Answer, apply func(api.Question) error) error {
	q, err := o.Question(now, token)
	if err != nil {
		return err
	}
	t := o.tickets[hashOf(token)]
	if answer.Sender != "" && !strings.EqualFold(answer.Sender, t.To) {
		return ErrSender
	}
	if err := apply(q); err != nil {
		return err
	}
	if o.Withdraw(out, q.Advice); answer.Sender != "" && o.queues[Mail] != nil {
		o.enqueue(out, &letter{
			ID: rand.Text(), Channel: Mail, At: now, Expires: now.Add(keptFor), Job: t.Job, User: t.User, To: t.To,
			Subject: Outcome(answer) + " for job " + t.Job, Body: "Your reply was applied to this advice:\n\n" + inLines(t.Text),
		})
	}
	return nil
}
