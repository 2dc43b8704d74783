package server

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/store"
)

// eachEntry visits the entries that the caller may see, from a snapshot. Another account sees what it has bought here.
func (s *Server) eachEntry(r *http.Request, since time.Time, visit func(*api.LedgerEntry) error) error {
	var records *store.View
	err := s.Engine.Do(r.Context(), func(t engine.Turn) error {
		records = t.Records.Snapshot()
		return nil
	})
	if records != nil {
		defer records.Close()
	}
	if err != nil {
		return err
	}
	runs := map[string][]string{}
	book := func(side, prefix string) error {
		return negotiation.Each(records, prefix, func(key string, e *ledger.Entry) error {
			if e.At.Before(since) || !s.maySee(r, e) {
				return nil
			}
			return visit(&api.LedgerEntry{
				Side: side, At: e.At, Peer: e.Peer, Owner: e.Owner, Job: e.Job, Origin: e.Origin, User: e.User, Command: append([]string{}, e.Command...),
				RunAs: e.RunAs, LRMJobs: append([]string{}, runs[key[len(prefix):]]...),
				Attempts: e.Bill.Attempts, Seconds: float64(e.Bill.Micros) / 1e6, Charge: e.Bill.Charge,
			})
		})
	}
	if err := book("bought", negotiation.Bought); err != nil || user(r) != "" {
		return err
	}
	if err := negotiation.Each(records, negotiation.Runs, func(key string, id *string) error {
		contract := key[len(negotiation.Runs):strings.LastIndex(key, "/")]
		runs[contract] = append(runs[contract], *id)
		return nil
	}); err != nil {
		return err
	}
	return book("sold", negotiation.Sold)
}

func (s *Server) ledger(w http.ResponseWriter, r *http.Request) error {
	p := parameters{r: r}
	since := parameter(&p, "since", time.Time{}, "a time as in RFC 3339", func(text string) (time.Time, bool) {
		t, err := time.Parse(time.RFC3339, text)
		return t, err == nil
	})
	if p.err != nil {
		return p.err
	}
	stream(s, w, func(write func(*api.LedgerEntry) error) error { return s.eachEntry(r, since, write) })
	return nil
}

func (s *Server) balances(r *http.Request) ([]api.Balance, error) {
	var accounts map[string]ledger.Account
	var us string
	err := s.Engine.Add(r.Context(), func(t engine.Turn) error {
		accounts, us = maps.Clone(t.Accounts), t.Owner()
		return nil
	})
	if err == nil && user(r) != "" {
		accounts = map[string]ledger.Account{}
		err = s.eachEntry(r, time.Time{}, func(e *api.LedgerEntry) error {
			bought := accounts[e.Peer].Bought.Plus(e.Charge)
			accounts[e.Peer] = ledger.Account{Peer: e.Peer, Owner: e.Owner, Bought: bought, Paid: bought}
			return nil
		})
	}
	out := []api.Balance{}
	for _, a := range accounts {
		b := api.Balance{Peer: a.Peer, Owner: a.Owner, Bought: a.Bought, Sold: a.Sold, Disputed: a.Disputed}
		if a.Owner != us && a.Peer != s.Node.Name {
			b.Owes, b.Owed = a.Owes(), a.Owed()
		}
		out = append(out, b)
	}
	slices.SortFunc(out, func(a, b api.Balance) int { return cmp.Or(cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Owner, b.Owner)) })
	return out, err
}
