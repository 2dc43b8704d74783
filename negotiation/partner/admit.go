package partner

import (
	"slices"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/negotiation"
)

// Client is a buyer that may buy.
type Client struct {
	policy.Buyer
	// RunAs is the account for its tasks, or empty for the node's own.
	RunAs string
	// Terms is nil for a site of the same owner.
	Terms *access.Terms
}

// Admit says on which terms a site may have a job run, or why it may not. Work that has ever been another owner's is
// admitted only under the sender's agreement, so it never runs as this site's own.
func (d *Desk) Admit(now time.Time, sender string, o *negotiation.Origin, path negotiation.Path, step *job.Step) (*Client, *negotiation.Refusal) {
	c := &Client{Buyer: policy.Buyer{Site: sender, Owner: d.Owners[sender], Origin: d.Owners[o.Site], User: o.User, Partner: d.Foreign(sender)}}
	chain := append([]string{o.Site}, path...)
	if chain[len(chain)-1] != sender {
		return nil, negotiation.Never("the job's path does not end at its sender")
	}
	if !c.Partner && len(path) == 0 {
		user, known := d.Users[o.User]
		if c.RunAs = user.RunAs; o.User != "" && !known {
			return nil, negotiation.Never("it has no account for the user %s; see users in its souk.yaml", o.User)
		}
		return c, nil
	}
	owners := []string{d.Owner()}
	for i, site := range chain {
		owner, member := d.Owners[site]
		if !member || slices.Contains(owners, owner) || i > 0 && (!o.Resell || !policy.Allows(o.Partners, owner)) {
			return nil, negotiation.Never("the job has come by a path that is not allowed")
		}
		owners = append(owners, owner)
	}
	a := d.Agreements[c.Owner]
	c.RunAs, c.Terms = a.Terms.RunAs, &a.Terms
	switch refusal := noAgreement(a.At(now), d.Site); {
	case refusal != nil:
		return nil, refusal
	case !policy.Allows(o.Partners, d.Owner()):
		return nil, negotiation.Never("the job may not go to its owner")
	case len(path) > 0 && !a.Terms.Resell:
		return nil, negotiation.Never("the agreement with it does not allow reselling")
	case step.Chdir != "":
		return nil, negotiation.Never("a partner's job may not use --chdir; send its files with --send")
	case len(step.Batch.Sbatch) > 0:
		return nil, negotiation.Never("a partner's job may not pass %s to the batch system", step.Batch.Sbatch[0])
	case a.Terms.MaxTime > 0 && step.Time > a.Terms.MaxTime:
		return nil, negotiation.Never("the agreement with it allows a task at most %s", job.FormatTime(a.Terms.MaxTime.Duration()))
	case a.Terms.MaxCPUs != nil && step.Need.CPUs > *a.Terms.MaxCPUs:
		return nil, negotiation.Never("a task needs %d cores, and the agreement with it allows %d", step.Need.CPUs, *a.Terms.MaxCPUs)
	case a.Terms.MaxGPUs != nil && step.Need.GPUs > *a.Terms.MaxGPUs:
		return nil, negotiation.Never("a task needs %d GPUs, and the agreement with it allows %d", step.Need.GPUs, *a.Terms.MaxGPUs)
	}
	return c, nil
}

// Judge applies the site's rules and the agreement's price factor to some prices.
func (d *Desk) Judge(now time.Time, c *Client, step *job.Step, base policy.Prices) (policy.Prices, *negotiation.Refusal) {
	prices, reason := d.Rules.Judge(now, policy.Site{Name: d.Site, Load: d.Reports[d.Site].Load}, base, c.Buyer, policy.Job{Step: step})
	if reason != "" {
		// A rule may depend on the hour or the load.
		return prices, negotiation.NotNow("%s", reason)
	}
	return policy.Prices{Core: c.Terms.Price(prices.Core), GPU: c.Terms.Price(prices.GPU)}, nil
}
