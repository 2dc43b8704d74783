package mesh

import (
	"math/rand/v2"

	"golang.org/x/time/rate"
)

// Hearsay goes to so many sites a second, and to all of a small grid at once.
const hearsayRate, hearsayBurst = 2, 32

// greetAll tells every site of a change that this node has made.
func (m *Mesh) greetAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.sites {
		s.hasNews = true
		s.wake.raise()
	}
}

// passOnLocked spreads a change that this node has heard of. It may also show a way to a site that is out of reach.
func (m *Mesh) passOnLocked() {
	m.hearsay.raise()
	for _, s := range m.sites {
		if !s.greeted {
			s.hasNews = true
			s.wake.raise()
		}
	}
}

// passOn takes its time, because whoever made a change has told all the sites that it reaches. If each of those did
// likewise, every join would cost a greeting between every two sites.
func (m *Mesh) passOn() {
	pace := rate.NewLimiter(rate.Limit(hearsayRate*max(1, m.cfg.speedup)), hearsayBurst)
	for m.hearsay.wait(m.ctx, forever) && sleep(m.ctx, greetGap) {
		sites := m.greeted()
		rand.Shuffle(len(sites), func(i, j int) { sites[i], sites[j] = sites[j], sites[i] })
		for _, s := range sites {
			if pace.Wait(m.ctx) != nil {
				return
			}
			s.greetSoon()
		}
	}
}
