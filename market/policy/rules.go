package policy

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/market/money"
)

// Rules is a seller's admission and pricing rules. A nil *Rules admits everything at the site's own prices.
type Rules struct {
	ad *classad.Ad
	// Remarks name attributes that have no effect.
	Remarks []string
}

// Prices are for a core-hour and a GPU-hour.
type Prices struct{ Core, GPU money.Amount }

// ParseRules reads a rules file. An error starts with the line and the column.
func ParseRules(text string) (*Rules, error) {
	ad, err := parseAd(text)
	if err != nil || len(ad.Attrs()) == 0 {
		return nil, err
	}
	r := &Rules{ad: ad}
	for _, a := range ad.Attrs() {
		switch strings.ToLower(a.Name) {
		case "reason":
		case "admit":
			err = unquoted(a.Expr)
		case "price", "gpu_price":
			if value := constant(a.Expr); value.Kind() != classad.KindUndefined && value.Kind() != classad.KindError {
				_, err = credits(value)
			}
		default:
			if !used(ad, a.Name) {
				r.Remarks = append(r.Remarks, unused(a, "admit, reason, price, gpu_price"))
			}
		}
		if err != nil {
			return nil, at(a, err)
		}
	}
	return r, nil
}

// Attrs lists the attributes of the file.
func (r *Rules) Attrs() []classad.Attr { return r.ad.Attrs() }

// Judge returns the prices for a job, or why the site does not take it. A rule that gives no answer refuses.
func (r *Rules) Judge(now time.Time, s Site, base Prices, b Buyer, j Job) (p Prices, refusal string) {
	if r == nil {
		return base, ""
	}
	env := selling(now, s, b, j)
	prices := classad.NewAd(map[string]classad.Value{"base_price": inCredits(base.Core), "base_gpu_price": inCredits(base.GPU)})
	env.My = env.My.With(prices.Attrs()...).With(r.ad.Attrs()...)
	if clause := env.Unmet(r.ad.Expr("admit")); clause != nil {
		if reason, ok := env.Attr("reason").Text(); ok {
			return p, "its policy refuses the job: " + reason
		}
		return p, "its policy refuses the job: " + clause.String()
	}
	p = base
	for _, price := range []struct {
		name string
		into *money.Amount
	}{{"price", &p.Core}, {"gpu_price", &p.GPU}} {
		if r.ad.Expr(price.name) == nil {
			continue
		}
		var err error
		if *price.into, err = credits(env.Attr(price.name)); err != nil {
			return p, fmt.Sprintf("its policy gives no %s for the job: %v", price.name, err)
		}
	}
	return p, ""
}

// selling is what a seller's expressions see.
func selling(now time.Time, s Site, b Buyer, j Job) classad.Env {
	asking := j.values()
	maps.Copy(asking, map[string]classad.Value{
		"site": classad.String(b.Site), "owner": classad.String(b.Owner), "origin": classad.String(b.Origin),
		"user": classad.String(b.User), "partner": classad.Bool(b.Partner),
	})
	facts := s.ad(map[string]classad.Value{"hour": classad.Int(now.Hour()), "weekday": classad.String(now.Weekday().String()[:3])})
	return classad.Env{My: facts, Target: classad.NewAd(asking), Now: now}
}
