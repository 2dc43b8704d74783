package site_test

import (
	"fmt"
	"path"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/seller"
)

// partner adds the one site of another owner.
func (w *world) partner(name, lrm string, cores int, config seller.Config) *host {
	h := w.add(name, lrm, cores, config)
	h.owner = name
	return h
}

// grant lets an owner buy and resell, as the account of its own name.
func (h *host) grant(owner string, terms access.Terms) {
	terms.RunAs, terms.Resell = owner, true
	h.user(func() {
		if err := h.machine.Desk.Grant(h.now, owner, terms); err != nil {
			h.t.Fatal(err)
		}
	})
	h.pass(10 * time.Millisecond)
}

// replan changes a job's wishes as the API does.
func (h *host) replan(number uint64, wishes job.Wishes, done func(buyer.Choice)) {
	find := func() *buyer.Job {
		j, _, _ := h.machine.Buyer.Find(&h.disk, job.ID{Number: number}, "")
		return j
	}
	h.user(func() {
		_ = h.machine.Buyer.Requote(h.now, find(), wishes, func(_ time.Time, q buyer.Quote) {
			h.after(0, func() {
				h.user(func() {
					if choice, err := h.machine.Buyer.Replan(h.now, find(), wishes, q); err == nil {
						done(choice)
					}
				})
			})
		})
	})
}

// books returns every contract that was billed, as its buyer and as its seller have it.
func (w *world) books() (bought, sold map[string]ledger.Bill) {
	bought, sold = map[string]ledger.Bill{}, map[string]ledger.Bill{}
	for _, h := range w.hosts {
		for prefix, book := range map[string]map[string]ledger.Bill{negotiation.Bought: bought, negotiation.Sold: sold} {
			_ = negotiation.Each(&h.disk, prefix, func(key string, e *ledger.Entry) error {
				buyer, seller := h.name, e.Peer
				if prefix == negotiation.Sold {
					buyer, seller = seller, buyer
				}
				if buyer != e.Origin {
					buyer += "(resold)"
				}
				if e.Bill.Attempts > 0 {
					book[fmt.Sprint(buyer, " ", seller, " ", path.Base(key))] = e.Bill
				}
				if e.Disputed > 0 && w.host(buyer[:len(e.Peer)]).owner != "" {
					w.t.Fatalf("%s disputes %s of %s", h.name, e.Disputed, key)
				}
				return nil
			})
		}
	}
	return bought, sold
}

func (o *ordeal) addPartners() {
	o.partner("shop", "none", 0, seller.Config{})
	o.partner("mid", "local", 1, seller.Config{Price: money.Credit})
	o.partner("far", []string{"local", "slurm"}[o.rand.IntN(2)], 4, seller.Config{Price: money.Credit / 2})
	for _, h := range o.hosts[:3] {
		h.config.Users = map[string]partner.User{"ann": {RunAs: "ann", Budget: new(o.someMoney())}}
	}
	o.credit = o.someMoney()
}

// someMoney is from nothing to enough for a few jobs.
func (o *ordeal) someMoney() money.Amount {
	return money.Credit.Over(o.upTo([]time.Duration{time.Second, 30 * time.Second, time.Hour}[o.rand.IntN(3)]))
}

// agree makes a chain with a diamond and a loop in it.
func (o *ordeal) agree() {
	for _, pair := range [][2]string{{"shop", "us"}, {"mid", "shop"}, {"far", "mid"}, {"far", "shop"}, {"shop", "mid"}, {"desk", "far"}} {
		terms := access.Terms{Credit: &o.credit}
		if o.rand.IntN(3) == 0 {
			terms.MaxCPUs = new(2 + o.rand.IntN(3))
		}
		o.host(pair[0]).grant(pair[1], terms)
	}
}

func (o *ordeal) wish(h *host, spec *job.Spec) {
	spec.Partners = []string{job.AnyOwner}
	switch {
	case h.owner != "us":
		// The one core at mid would never do for it.
		spec.Steps[0].Need.CPUs = 1
	case o.rand.IntN(3) == 0:
		spec.User = "ann"
	case o.rand.IntN(2) == 0:
		spec.Sites = []string{"shop"}
	}
	if o.rand.IntN(2) == 0 {
		spec.Budget = new(o.someMoney())
	}
	spec.TestJobs = o.rand.IntN(6) / 5
	// A task that meets a cap is stopped and run again.
	o.meddled = true
}

// checkMoney is promise 5: no budget or credit limit is exceeded.
func (o *ordeal) checkMoney() {
	for _, p := range o.jobs {
		if h := p.buyer; p.budget != nil && h.machine != nil && !h.machine.Unsaved() && p.checked != h.disk.commits {
			if cost := h.view(p.number).Cost(); cost > *p.budget {
				o.t.Fatalf("%s has cost %s of its budget of %s", p.id(), cost, p.budget)
			}
		}
	}
	for _, h := range o.hosts {
		if h.machine == nil {
			continue
		}
		if budget := h.config.Users["ann"].Budget; budget != nil && h.machine.Buyer.Spent("ann") > *budget {
			o.t.Fatalf("ann has spent %s of her budget of %s at %s", h.machine.Buyer.Spent("ann"), budget, h.name)
		}
		for owner := range h.machine.Desk.Agreements {
			if owes, held := h.machine.Desk.Debt(owner); owes+held > o.credit {
				o.t.Fatalf("%s owes %s %s and holds %s, of a credit of %s", owner, h.name, owes, held, o.credit)
			}
		}
	}
}

// payUp lifts every limit, so that all jobs can end.
func (o *ordeal) payUp() {
	o.credit = 1000 * money.Credit
	for _, h := range o.hosts {
		if h.config.Users != nil {
			h.crash()
			h.config.Users = map[string]partner.User{"ann": {RunAs: "ann"}}
			h.up()
		}
	}
	o.agree()
	o.pass(5 * time.Second)
	for _, p := range o.jobs {
		p.budget = nil
	}
	for _, h := range o.hosts {
		// Jobs that were stored and never acknowledged count too.
		views, _ := h.machine.Buyer.Newest(o.now, &h.disk, "", 100)
		for _, v := range views {
			h.replan(v.Number, job.Wishes{Budget: &o.credit}, func(buyer.Choice) {})
		}
	}
}
