package job

import (
	"cmp"
	"time"
)

// EstimateAt is the user's figure for one task at a site, or zero if there is none.
func (s *Step) EstimateAt(site string) time.Duration {
	return cmp.Or(s.Estimate[site], s.Estimate[""]).Duration()
}
