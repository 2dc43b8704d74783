package policy

import (
	"math"
	"testing"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// FuzzFiles reads a text as a buyer's policy and as a seller's rules, and applies it to a site with any attributes.
func FuzzFiles(f *testing.F) {
	f.Add(file, "[fast = true]")
	f.Add("admit = !partner || request_cpus <= 4\nreason = \"no\"\nprice = base_price * (1 + load) * dear", "[dear = 2.5]")
	f.Fuzz(func(t *testing.T, text, attributes string) {
		site := Site{Name: "gs", Load: availability.Load{CPUs: 8, FreeCPUs: 4, Traits: availability.Traits{Attributes: attributes}}}
		if p, err := For(&job.Wishes{Policy: text}); err == nil {
			if rank, _ := p.Judge(noon, small, site); math.IsNaN(rank) || p.Budget != nil && *p.Budget < 0 {
				t.Errorf("the rank is %v and the budget %v", rank, p.Budget)
			}
		}
		if r, err := ParseRules(text); err == nil {
			if p, refusal := r.Judge(noon, site, Prices{Core: money.Credit}, Buyer{}, small); refusal == "" && (min(p.Core, p.GPU) < 0 || max(p.Core, p.GPU) > money.Max) {
				t.Errorf("the prices are %+v", p)
			}
		}
	})
}
