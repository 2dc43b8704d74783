package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/config"
)

var everything = job.Notices{Events: []job.Event{job.OnBegin, job.OnEnd, job.OnAdvice}, Mail: "ann@example.org"}

// rig is an outbox on virtual time, whose disk is every record so far.
type rig struct {
	*Outbox
	negotiation.Reader
	t   *testing.T
	now time.Time
	out negotiation.Batch
}

func newRig(t *testing.T, settings config.Notify) *rig {
	r := &rig{t: t, now: time.Unix(1e9, 0), Outbox: &Outbox{settings: settings}}
	r.restart()
	return r
}

func bothChannels() config.Notify {
	return config.Notify{SMTP: "localhost:25", ReplyTo: "souk@example.org", Webhook: "http://localhost/"}
}

func (r *rig) disk() map[string][]byte {
	disk := map[string][]byte{}
	for _, record := range r.out.Records {
		if disk[record.Key] = record.Value; record.Value == nil {
			delete(disk, record.Key)
		}
	}
	return disk
}

func (r *rig) Scan(prefix, _ string, visit func(string, []byte) bool) error {
	disk := r.disk()
	for _, key := range slices.Sorted(maps.Keys(disk)) {
		if strings.HasPrefix(key, prefix) && !visit(key, disk[key]) {
			break
		}
	}
	return nil
}

func (r *rig) restart() {
	var err error
	if r.Outbox, err = Open(r.settings, r, slog.New(slog.DiscardHandler)); err != nil {
		r.t.Fatal(err)
	}
}

// send tries a channel's letters until none is left, and returns each try.
func (r *rig) send(channel Channel, outcome func(*letter) error) (tried []*letter) {
	for q := r.queues[channel]; ; {
		switch l, resume := r.next(r.now, &r.out, q); {
		case l != nil:
			tried = append(tried, l)
			r.settle(r.now, &r.out, q, l, outcome(l))
		case resume.IsZero():
			return tried
		default:
			r.now = resume
		}
	}
}

func taken(*letter) error { return nil }

// ask posts advice, and returns the token that was mailed and the one that the webhook got.
func (r *rig) ask(advice string) (mailed, hooked string) {
	r.Ask(r.now, &r.out, everything, api.Status{Job: "lyon-1", Name: "fit\r\nBcc: x\naccept"}, api.Question{Advice: advice, Job: "lyon-1", Text: "Move <b>3</b> tasks."}, "https://example.org")
	l := r.send(Mail, taken)[0]
	for line := range strings.Lines(l.Body) {
		if _, answers := answerIn(line); answers || strings.ContainsAny(l.Subject, "\r\n") {
			r.t.Errorf("the notice answers itself, or adds a header: %+v", l)
		}
	}
	mailed, _, err := ReadReply(strings.NewReader(sender + "Subject: Re: " + l.Subject + "\n\naccept"))
	var notice api.Notice
	if err := errors.Join(err, json.Unmarshal([]byte(r.send(Webhook, taken)[0].Body), &notice)); err != nil {
		r.t.Fatal(err)
	}
	if !strings.Contains(l.Body, "https://example.org/answer/"+mailed+"\n") || notice.AnswerURL != "https://example.org/answer/"+notice.Token {
		r.t.Errorf("the links are wrong in %+v and:\n%s", notice, l.Body)
	}
	return mailed, notice.Token
}

func (r *rig) redeem(token, sender string) error {
	return r.Redeem(r.now, &r.out, token, api.Answer{Sender: sender}, func(api.Question) error { return nil })
}

func TestWhichMilestonesAreTold(t *testing.T) {
	for events, want := range map[string]string{
		"begin": "[has begun]", "fail": "[has failed was skipped]", "end": "[is done has failed was cancelled was skipped]", "advice": "[]",
	} {
		r := newRig(t, bothChannels())
		wanted := job.Notices{Events: []job.Event{job.Event(events)}, Mail: "ann@example.org"}
		for _, state := range []api.State{api.Running, api.Done, api.Failed, api.Cancelled, api.Skipped} {
			r.Milestone(r.now, &r.out, wanted, api.Status{Job: "a-1", State: state})
		}
		var told []string
		for _, l := range r.send(Mail, taken) {
			told = append(told, strings.TrimSuffix(strings.TrimPrefix(l.Subject, "Job a-1 "), ": "))
		}
		if fmt.Sprint(told) != want {
			t.Errorf("%s: told %v", events, told)
		}
	}
}

func TestLettersOutlastRestartsAndOneThatFailsHoldsUpNoOtherJob(t *testing.T) {
	r := newRig(t, config.Notify{SMTP: "localhost:25"})
	for _, s := range []api.Status{{Job: "stuck", State: api.Running}, {Job: "stuck", State: api.Done}, {Job: "refused"}, {Job: "fine"}} {
		r.Milestone(r.now, &r.out, everything, s)
		r.restart()
	}
	began := r.now
	tried := r.send(Mail, func(l *letter) error {
		return map[string]error{"stuck": errors.New("try later"), "refused": final{errors.New("no such user")}}[l.Job]
	})
	if got := fmt.Sprintln(tried[0].Job, tried[1].Job, tried[2].Job, tried[3].Subject); got != "stuck refused fine Job stuck has begun: \n" {
		t.Errorf("the first tries were %s", got)
	}
	if took, tally := r.now.Sub(began), r.Tallies()[Mail]; took < keptFor || took > keptFor+maxPause || len(tried) > 300 ||
		tally != (Tally{Sent: 1, Failures: len(tried) - 2, Dropped: 3}) || len(r.disk()) > 0 {
		t.Errorf("%d tries in %s left %+v and %d records", len(tried), took, tally, len(r.disk()))
	}
}

func TestAdviceThatKeepsChangingIsToldAtAPace(t *testing.T) {
	r := newRig(t, config.Notify{SMTP: "localhost:25"})
	q, sent := r.queues[Mail], map[string]int{}
	for second := range 3600 {
		r.Withdraw(&r.out, fmt.Sprint(second-1))
		r.Ask(r.now, &r.out, everything, api.Status{Job: "restless"}, api.Question{Advice: fmt.Sprint(second)}, "")
		if second == 100 {
			r.Ask(r.now, &r.out, everything, api.Status{Job: "calm"}, api.Question{Advice: "once"}, "")
		}
		if l, _ := r.next(r.now, &r.out, q); l != nil {
			sent[l.Job]++
			r.settle(r.now, &r.out, q, l, nil)
		}
		r.now = r.now.Add(time.Second)
	}
	if last := r.send(Mail, taken); fmt.Sprint(sent) != "map[calm:1 restless:15]" || len(last) != 1 || last[0].Asks != "3599" {
		t.Errorf("an hour brought %v, and then %d more", sent, len(last))
	}
}

func TestAFloodCostsOnlyItsOwnUser(t *testing.T) {
	r := newRig(t, config.Notify{Webhook: "http://localhost/"})
	for range maxWaiting + 5 {
		r.Milestone(r.now, &r.out, everything, api.Status{User: "bob"})
	}
	r.Milestone(r.now, &r.out, everything, api.Status{User: "ann"})
	if tally := r.Tallies()[Webhook]; tally != (Tally{Waiting: maxWaiting + 1, Dropped: 5}) {
		t.Errorf("got %+v", tally)
	}
}

func TestATokenAnswersOnceAndInTime(t *testing.T) {
	r := newRig(t, bothChannels())
	stale, _ := r.ask("a1")
	mailed, hooked := r.ask("a1")
	late, _ := r.ask("a2")
	if disk := fmt.Sprintf("%s", r.disk()); strings.Contains(disk, mailed) || strings.Contains(disk, hooked) {
		t.Error("a token that has been sent is still on disk")
	}
	r.restart()
	busy := errors.New("not now")
	for i, c := range []struct{ got, want error }{
		{r.redeem(sampleToken, ""), ErrToken},
		{r.redeem(stale, ""), ErrToken},
		{r.redeem(mailed, "bob@example.org"), ErrSender},
		{r.redeem(hooked, "ann@example.org"), ErrSender},
		{r.Redeem(r.now, &r.out, mailed, api.Answer{}, func(api.Question) error { return busy }), busy},
		{r.redeem(mailed, "Ann@Example.org"), nil},
		{r.redeem(hooked, ""), ErrToken},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("try %d gave %v, want %v", i, c.got, c.want)
		}
	}
	if confirmed := r.send(Mail, taken); len(confirmed) != 1 || confirmed[0].Subject != "Denied for job lyon-1" {
		t.Errorf("the reply was confirmed by %v", confirmed)
	}
	r.restart()
	if _, err := r.Outbox.Question(r.now, late); err != nil || !errors.Is(r.redeem(mailed, ""), ErrToken) {
		t.Errorf("a restart lost a token or brought one back: %v", err)
	}
	if r.now = r.now.Add(keptFor + time.Second); !errors.Is(r.redeem(late, ""), ErrToken) {
		t.Error("an expired token answered")
	}
	r.Ask(r.now, &r.out, everything, api.Status{}, api.Question{Advice: "a3"}, "")
	if r.Withdraw(&r.out, "a3"); len(r.disk()) > 0 {
		t.Errorf("advice that is over left %s", r.disk())
	}
}

func (r *rig) Question(_ context.Context, token string) (api.Question, error) {
	q, err := r.Outbox.Question(r.now, token)
	if err != nil {
		err = &api.Error{Status: http.StatusNotFound, Message: err.Error()}
	}
	return q, err
}

func (r *rig) Answer(ctx context.Context, token string, _ api.Answer) (api.Question, error) {
	q, err := r.Question(ctx, token)
	return q, errors.Join(err, r.redeem(token, ""))
}

func TestOnlyAButtonAnswers(t *testing.T) {
	r := newRig(t, bothChannels())
	token, _ := r.ask("a1")
	for _, c := range []struct {
		method, path, form string
		status             int
		says               string
	}{
		{"GET", token + "?answer=accept", "", 200, "Move &lt;b&gt;3&lt;/b&gt; tasks."},
		{"HEAD", token, "", 200, ""},
		{"POST", token + "?answer=accept", "", 400, "Nothing was changed"},
		{"POST", sampleToken, "answer=accept", 404, "Nothing was changed"},
		{"POST", token, "answer=deny", 200, "Denied for job lyon-1"},
		{"POST", token, "answer=accept", 404, "has been used"},
		{"GET", token, "", 404, "has been used"},
	} {
		request, answer := httptest.NewRequest(c.method, PagesPath+c.path, strings.NewReader(c.form)), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		if Pages(r).ServeHTTP(answer, request); answer.Code != c.status || !strings.Contains(answer.Body.String(), c.says) {
			t.Errorf("%+v gave %d:\n%s", c, answer.Code, answer.Body)
		}
	}
}

func TestASiteFillsInItsDefaults(t *testing.T) {
	mailing := config.Notify{SMTP: "localhost:25", To: "op@example.org", Events: []job.Event{job.OnFail}}
	end := job.Notices{Events: []job.Event{job.OnEnd}}
	for _, c := range []struct {
		settings config.Notify
		spec     job.Spec
		want     string
	}{
		{mailing, job.Spec{}, "{[fail] op@example.org} []"},
		{mailing, job.Spec{Probe: true}, "{[] op@example.org} []"},
		{mailing, job.Spec{User: "bob"}, "{[fail] } []"},
		{mailing, job.Spec{User: "bob", Notices: end}, "{[end] } [no mail will be sent: give an address"},
		{mailing, job.Spec{Notices: job.Notices{Mail: "ann@example.org"}}, "{[advice end] ann@example.org} []"},
		{mailing, job.Spec{Notices: job.Notices{Events: []job.Event{job.Never}}}, "{[none] op@example.org} []"},
		{config.Notify{}, job.Spec{}, "{[] } []"},
		{config.Notify{}, job.Spec{Notices: end}, "{[end] } [no mail will be sent: the site's souk.yaml"},
		{config.Notify{Webhook: "http://localhost/"}, job.Spec{Notices: end}, "{[end] } []"},
	} {
		remarks := newRig(t, c.settings).Complete(&c.spec)
		if got := fmt.Sprint(c.spec.Notices, remarks); !strings.HasPrefix(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
