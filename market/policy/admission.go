package policy

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/classad"
)

// Admission is the rule of one queue. It sees what a seller's Rules do, but for prices. A nil *Admission admits all.
type Admission struct{ expr *classad.Expr }

// ParseAdmission reads an expression, which may be empty.
func ParseAdmission(text string) (*Admission, error) {
	if text == "" {
		return nil, nil
	}
	expr, err := parseExpr(text)
	return &Admission{expr}, err
}

// Unmet returns the clause that a job fails, if any. Final is set unless the rule depends on the time or the load.
func (a *Admission) Unmet(now time.Time, s Site, b Buyer, j Job) (clause string, final bool) {
	if a == nil {
		return "", false
	}
	unmet := selling(now, s, b, j).Unmet(a.expr)
	if unmet == nil {
		return "", false
	}
	passing := slices.ContainsFunc(a.expr.Refs(), func(r classad.Ref) bool {
		return slices.Contains([]string{"hour", "weekday", "load", "free_cpus", "queued"}, strings.ToLower(r.Name))
	})
	return unmet.String(), !passing && !readsClock.MatchString(a.expr.String())
}

var readsClock = regexp.MustCompile(`(?i)\b(currenttime|time\(|abstime\(|daytime\(|formattime\(|random\()`)
