package seller

import "github.com/souk/souk/market/job"

// What one other site may make this one hold. A declined award is kept too, until its buyer confirms that, and any
// member can send one.
const (
	maxContractsEach = maxContracts / 2
	maxDeclined      = 256
	maxDeclinedBytes = 16 << 20
)

// burden makes one limit of the two on declined awards.
func burden(step *job.Step) int { return max(step.Weight(), maxDeclinedBytes/maxDeclined) }

// share is what the site holds for one buyer.
type share struct{ contracts, declined int }

type shares map[string]share

// count adds a contract, or with -1 takes it away.
func (s shares) count(c *contract, sign int) {
	held := s[c.Buyer]
	held.contracts += sign
	held.declined += sign * c.Burden
	if s[c.Buyer] = held; held.contracts == 0 {
		delete(s, c.Buyer)
	}
}

// deaf reports whether a buyer's new awards are ignored. It repeats them, so they only wait until it has caught up.
func (s *Seller) deaf(buyer string) bool {
	return buyer != s.Site && s.shares[buyer].declined >= maxDeclinedBytes
}
