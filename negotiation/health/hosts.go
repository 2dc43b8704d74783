package health

import (
	"math"
	"time"

	"github.com/souk/souk/availability"
)

// hosts follows how many of a cluster's hosts go down. One that was down already endangers no task.
type hosts struct {
	up map[string]bool
	// fallen is the share of the hosts that went down, faded as of at.
	fallen float64
	at     time.Time
}

func (h *hosts) observe(now time.Time, snapshot *availability.Snapshot) {
	up, fell := map[string]bool{}, 0
	for _, p := range snapshot.Partitions {
		for _, host := range p.Hosts {
			if !host.Down {
				up[host.Name] = true
			} else if h.up[host.Name] {
				fell++
				h.up[host.Name] = false
			}
		}
	}
	// Among few hosts, one that goes says little about the next.
	const credit = 10
	h.fallen, h.at, h.up = h.faded(now)+float64(fell)/float64(len(h.up)+credit), now, up
}

func (h *hosts) faded(now time.Time) float64 {
	const halfLife = time.Hour
	return h.fallen * math.Exp2(-float64(max(now.Sub(h.at), 0))/float64(halfLife))
}

// risk stays short of what would make the site count as failing: hosts that are drained lose no task.
func (h *hosts) risk(now time.Time) float64 { return min(h.faded(now), 0.25) }
