// Package partner is the machine that knows who may buy from a site: its owner's other sites and their users, and
// other owners under an agreement. It keeps those agreements and their credit, and what other sites have granted to
// this one's owner. The seller and the subcontractor both ask it before they bid or accept.
package partner

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/negotiation"
)

const (
	agreementsKey = "partner/agreement/"
	standingsKey  = "partner/standing/"
	versionKey    = "partner/version"
)

// User is a local account that may use the site.
type User struct {
	RunAs string
	// Budget, if set, bounds all that the user buys through this site.
	Budget *money.Amount
}

// Agreement is how another owner stands with this site. Terms outlast a denial, for the tasks that still run.
type Agreement struct {
	State access.State `msgpack:"state"`
	Terms access.Terms `msgpack:"terms"`
}

// At is the state at a time.
func (a Agreement) At(now time.Time) access.State {
	if expires := a.Terms.Expires; a.State == access.Granted && !expires.IsZero() && !now.Before(expires) {
		return access.Expired
	}
	return a.State
}

// Standing is how this site's owner stands with another's site.
type Standing struct {
	negotiation.Standing `msgpack:"told,noinline"`
	Owner                string `msgpack:"owner"`
	// Asking is set while a petition is unanswered.
	Asking bool `msgpack:"asking,omitempty"`
}

// Desk is one site's dealings with other owners.
type Desk struct {
	*negotiation.Context
	Users map[string]User
	Rules *policy.Rules
	// Agreements are by owner, and Standings by site. Only the desk changes them.
	Agreements map[string]Agreement
	Standings  map[string]Standing
	// OnChange is called when an owner's agreement or credit has changed, and OnStanding when a standing has.
	OnChange   func(owner string, terms bool)
	OnStanding func(now time.Time)

	version uint64
	// held is what open contracts have set aside, by contract, and holding the same by owner.
	held, holding map[string]money.Amount
	reminder      negotiation.Alarm
}

// Open returns the desk as its records left it.
func Open(ctx *negotiation.Context, users map[string]User, records negotiation.Reader) (d *Desk, err error) {
	d = &Desk{Context: ctx, Users: users, held: map[string]money.Amount{}, holding: map[string]money.Amount{}}
	d.reminder.Ring = d.remind
	if _, err = negotiation.Get(records, versionKey, &d.version); err != nil {
		return nil, err
	}
	if d.Agreements, err = negotiation.Load[Agreement](records, agreementsKey); err != nil {
		return nil, err
	}
	for owner, a := range d.Agreements {
		if err := d.vacant(a.Terms.RunAs, owner); err != nil && a.State == access.Granted {
			return nil, fmt.Errorf("the agreement with %s: %w", owner, err)
		}
	}
	d.Standings, err = negotiation.Load[Standing](records, standingsKey)
	return d, err
}

// vacant checks that an account is for one owner alone.
func (d *Desk) vacant(account, owner string) error {
	for name, u := range d.Users {
		if account == u.RunAs || account == name {
			return fmt.Errorf("the account %s is that of the local user %s; each partner needs one of its own", account, name)
		}
	}
	for other, a := range d.Agreements {
		if other != owner && account != "" && a.Terms.RunAs == account && a.State == access.Granted {
			return fmt.Errorf("the account %s runs the jobs of %s; each partner needs one of its own", account, other)
		}
	}
	return nil
}

// OwnerOf returns the other owner that a site's name, or an owner's, stands for.
func (d *Desk) OwnerOf(name string) (string, error) {
	owner, member := d.Owners[name]
	if !member && slices.Contains(slices.Collect(maps.Values(d.Owners)), name) {
		owner, member = name, true
	}
	switch {
	case !member:
		return "", fmt.Errorf("there is no site %.60q; souk peers lists them", name)
	case owner == d.Owner():
		return "", fmt.Errorf("%s has the same owner as this site, so they need no agreement; souk invite --partner admits another owner", name)
	}
	return owner, nil
}

// Grant makes or replaces an owner's agreement. The terms must have been checked.
func (d *Desk) Grant(now time.Time, owner string, terms access.Terms) error {
	if err := d.vacant(terms.RunAs, owner); err != nil {
		return err
	}
	d.set(now, owner, Agreement{access.Granted, terms})
	return nil
}

// Deny refuses an owner's request or ends its agreement. Its running tasks finish, and the others go back to it.
func (d *Desk) Deny(now time.Time, owner string) {
	d.set(now, owner, Agreement{access.Denied, d.Agreements[owner].Terms})
}

func (d *Desk) set(now time.Time, owner string, a Agreement) {
	d.Agreements[owner] = a
	negotiation.Put(&d.Out, agreementsKey+owner, a)
	d.announce(now, owner)
	d.OnChange(owner, true)
}

// announce tells an owner's sites of a change.
func (d *Desk) announce(now time.Time, owner string) {
	d.version++
	negotiation.Put(&d.Out, versionKey, d.version)
	for _, site := range slices.Sorted(maps.Keys(d.Owners)) {
		if d.Owners[site] == owner {
			d.Reached(now, site)
		}
	}
}

// Request asks another owner's site for an agreement.
func (d *Desk) Request(now time.Time, site string) {
	s := d.Standings[site]
	s.Owner, s.Asking = d.Owners[site], true
	d.keep(site, s)
	d.Reached(now, site)
}

func (d *Desk) keep(site string, s Standing) {
	d.Standings[site] = s
	negotiation.Put(&d.Out, standingsKey+site, s)
}

// Reached repeats to a site what it should know.
func (d *Desk) Reached(now time.Time, site string) {
	const petitionEvery, standingEvery = 5 * time.Second, time.Minute
	if d.Standings[site].Asking {
		d.Out.Send(site, negotiation.Message{Petition: true})
		d.Clock.SetBy(&d.reminder, now.Add(petitionEvery))
		d.Out.Urgent = true
	}
	owner := d.Owners[site]
	a, known := d.Agreements[owner]
	if !known {
		return
	}
	s := &negotiation.Standing{Epoch: d.Epoch, Version: d.version, State: a.At(now), Terms: a.Terms, Paid: d.Account(owner, site).Received}
	s.Terms.RunAs = ""
	d.Out.Send(site, negotiation.Message{Standing: s})
	d.Out.Urgent = true
	d.Clock.SetBy(&d.reminder, now.Add(standingEvery))
	if s.State == access.Granted && !a.Terms.Expires.IsZero() {
		d.Clock.SetBy(&d.reminder, a.Terms.Expires)
	}
}

func (d *Desk) remind(now time.Time) {
	for _, owner := range slices.Sorted(maps.Keys(d.Agreements)) {
		if a := d.Agreements[owner]; a.At(now) != a.State {
			d.set(now, owner, Agreement{access.Expired, a.Terms})
		}
	}
	for _, site := range slices.Sorted(maps.Keys(d.Members)) {
		d.Reached(now, site)
	}
}

// Petition takes a site's request for an agreement.
func (d *Desk) Petition(now time.Time, site string) {
	owner := d.Owners[site]
	switch a := d.Agreements[owner]; {
	case !d.Foreign(site):
	case a.At(now) == access.Granted || a.State == access.Requested:
		d.Reached(now, site)
	default:
		d.set(now, owner, Agreement{access.Requested, a.Terms})
	}
}

// Standing takes a site's word on how this one's owner stands with it.
func (d *Desk) Standing(now time.Time, site string, told *negotiation.Standing) {
	old := d.Standings[site]
	answers := told.State == access.Requested || told.State == access.Granted
	stale := told.Epoch == old.Epoch && told.Version <= old.Version
	if !d.Foreign(site) || stale && (!old.Asking || !answers || told.Version < old.Version) {
		return
	}
	// A denial that is newer than a petition may be its answer, and must not be asked away.
	d.keep(site, Standing{Standing: *told, Owner: d.Owners[site]})
	if account := d.Account(d.Owners[site], site); told.Paid > account.Paid {
		account.Paid = told.Paid
		d.SetAccount(account)
	}
	d.OnStanding(now)
}

// MembersChanged forgets the agreements of owners, and the standings with sites, that have left the grid.
func (d *Desk) MembersChanged(now time.Time) {
	owners := slices.Collect(maps.Values(d.Owners))
	for _, owner := range slices.Sorted(maps.Keys(d.Agreements)) {
		if !slices.Contains(owners, owner) || owner == d.Owner() {
			delete(d.Agreements, owner)
			d.Out.Delete(agreementsKey + owner)
		} else {
			d.Clock.SetBy(&d.reminder, now)
		}
	}
	for _, site := range slices.Sorted(maps.Keys(d.Standings)) {
		if d.Owners[site] != d.Standings[site].Owner {
			delete(d.Standings, site)
			d.Out.Delete(standingsKey + site)
		}
	}
}

// Closed says why this site need not ask another owner's site to run a job, if that is so.
func (d *Desk) Closed(site string, partners []string) *negotiation.Refusal {
	if owner := d.Owners[site]; !policy.Allows(partners, owner) {
		return negotiation.Never("it belongs to another owner, %s, and --partners does not let the job go there", owner)
	}
	return noAgreement(d.Standings[site].State, site)
}

func noAgreement(state access.State, site string) *negotiation.Refusal {
	switch state {
	case access.Granted:
		return nil
	case access.Requested:
		return negotiation.Never("it has not yet granted the agreement that was requested")
	case access.Denied:
		return negotiation.Never("it has denied an agreement")
	case access.Expired:
		return negotiation.Never("the agreement with it has expired; ask again with: souk access request %s", site)
	}
	return negotiation.Never("there is no agreement with it; ask for one with: souk access request %s", site)
}
