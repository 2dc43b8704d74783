package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

// Of the jobs that its users hand to other sites, a node keeps what has a meaning only here: each user's newest, and the
// folders that files go to.
type handed struct {
	Site   string    `msgpack:"site"`
	Number uint64    `msgpack:"number"`
	At     time.Time `msgpack:"at"`
}

func lastKey(r *http.Request) string { return "via/last/" + user(r) }

func intoKey(r *http.Request, id job.ID) string {
	return fmt.Sprintf("via/into/%s-%d/%s", id.Site, id.Number, user(r))
}

// submitted notes the job that a site has taken, even if the caller has gone meanwhile.
func (f *forwarder) submitted(r *http.Request, answer *http.Response, into string) error {
	return amend(answer, func(sent *api.Submitted) error {
		id, err := job.ParseID(sent.Job)
		if err != nil {
			return err
		}
		err = f.Engine.Add(context.WithoutCancel(r.Context()), func(t engine.Turn) error {
			negotiation.Put(&t.Out, lastKey(r), handed{id.Site, id.Number, t.Now})
			if t.Out.Delete(intoKey(r, id)); into != "" {
				negotiation.Put(&t.Out, intoKey(r, id), into)
			}
			return nil
		})
		if err != nil {
			sent.Remarks = append(sent.Remarks, fmt.Sprintf("%s is not known here as last, and has no --into: %v", id, err))
		}
		return nil
	})
}

// last spells out an id of "last" if the user's newest job is at another site, and otherwise leaves it.
func (f *forwarder) last(r *http.Request, id job.ID) (job.ID, error) {
	err := f.Engine.Do(r.Context(), func(t engine.Turn) error {
		var far handed
		if found, err := negotiation.Get(t.Records, lastKey(r), &far); !found {
			return err
		}
		near, _, err := t.Buyer.Find(t.Records, job.ID{Last: true}, user(r))
		if errors.Is(err, buyer.ErrNotFound) || err == nil && near.Submitted.Before(far.At) {
			id.Last, id.Site, id.Number = false, far.Site, far.Number
			return nil
		}
		return err
	})
	return id, err
}

// restoreInto gives a job the folder that its user named at this site, and no other: a path that came from another
// machine would send files to a place that nobody chose here.
func (f *forwarder) restoreInto(r *http.Request, id job.ID, answer *http.Response) error {
	return amend(answer, func(status *api.Status) error {
		status.Into = ""
		return f.Engine.Do(r.Context(), func(t engine.Turn) error {
			_, err := negotiation.Get(t.Records, intoKey(r, id), &status.Into)
			return err
		})
	})
}

func (f *forwarder) removed(r *http.Request, id job.ID) error {
	return f.Engine.Do(r.Context(), func(t engine.Turn) error {
		var far handed
		_, err := negotiation.Get(t.Records, lastKey(r), &far)
		if t.Out.Delete(intoKey(r, id)); far.Site == id.Site && far.Number == id.Number {
			t.Out.Delete(lastKey(r))
		}
		return err
	})
}

// amend changes the JSON of a site's answer.
func amend[T any](answer *http.Response, change func(*T) error) error {
	var value T
	received, err := io.ReadAll(io.LimitReader(answer.Body, maxBody))
	if err == nil {
		err = json.Unmarshal(received, &value)
	}
	if err != nil {
		return blame(http.StatusGatewayTimeout, fmt.Errorf("site %s broke off its answer: %w", answer.Request.URL.Host, err))
	}
	if err := change(&value); err != nil {
		return err
	}
	text, err := json.Marshal(value)
	_ = answer.Body.Close() // It has been read.
	answer.Body = io.NopCloser(bytes.NewReader(text))
	answer.Header.Del("Content-Length")
	return err
}
