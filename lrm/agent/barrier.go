package agent

import (
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/lrm/login"
	"github.com/souk/souk/negotiation/work"
)

// meet holds a part of a co-allocation, whose folder is ready, until the moment at which all parts start. It gives
// errStopped if the part is stopped first, or learns of that moment too late.
func (t *task) meet(c *command) error {
	if t.lease.Step.Booking.Slot == 0 {
		return nil
	}
	t.outbox.send(work.Event{Arrived: &work.Arrived{Lease: t.lease.ID, Host: t.site.host}}, true)
	for {
		if err := t.wanted(); err != nil {
			return err
		}
		pause := tick / 2
		if g := t.signal.Load(); g != nil {
			left := time.Until(g.At)
			if left < -work.MaxLate {
				return errStopped
			} else if left <= 0 {
				c.env = withParts(c.env, t.number, g.Parts)
				return nil
			}
			pause = min(pause, left)
		}
		time.Sleep(pause)
	}
}

func (l *loop) letGo(g *work.Go) {
	for _, t := range l.running {
		if t.lease.ID == g.Lease {
			t.signal.Store(g)
		}
	}
}

func withParts(env login.Env, rank int, parts []work.Placed) login.Env {
	var sites, hosts, cores []string
	for _, p := range parts {
		sites, hosts, cores = append(sites, p.Site), append(hosts, p.Host), append(cores, strconv.Itoa(p.CPUs))
	}
	return env.With(
		pair("SOUK_RANK", rank), pair("SOUK_PARTS", len(parts)), pair("SOUK_HOSTS", strings.Join(hosts, ",")),
		pair("SOUK_PART_SITES", strings.Join(sites, ",")), pair("SOUK_PART_CPUS", strings.Join(cores, ",")),
	)
}
