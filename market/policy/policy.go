// Package policy gives meaning to the ClassAds that people write: a user's Policy says where and how to buy, and an
// operator's Rules say what to sell and at what price. Both judge a Site and a job as site.go describes them.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
)

// Policy is a policy file, with a job's own wishes laid over it.
type Policy struct {
	// Plan is empty if none was asked for. RepairPlan, if set, places tasks that failed or were lost.
	Plan, RepairPlan          string
	Budget, TestBudget, Worth *money.Amount
	Partners                  []string
	Rankings                  []plan.Ranking
	// Remarks name attributes that have no effect.
	Remarks []string

	ad       *classad.Ad
	requires []*classad.Expr
	rank     *classad.Expr
	// clusters are the attributes that hold a record about one site.
	clusters []cluster
}

type cluster struct{ attribute, site string }

// Parse reads a policy file. An error starts with the line and the column.
func Parse(text string) (*Policy, error) {
	ad, err := parseAd(text)
	if err != nil {
		return nil, err
	}
	p := &Policy{ad: ad, rank: ad.Expr("rank")}
	// Plans come second, as they may name a ranking that stands further down.
	var plans []classad.Attr
	for _, a := range ad.Attrs() {
		value := classad.Env{My: ad}.Attr(a.Name)
		switch strings.ToLower(a.Name) {
		case "require", "requirements":
			p.requires, err = append(p.requires, a.Expr), unquoted(a.Expr)
		case "rank":
			err = unquoted(a.Expr)
		case "plan", "plantypeforfaulttolerant":
			plans = append(plans, a)
		case "costlimitation":
			p.Budget, err = limit(value)
		case "testjobcostlimitation":
			p.TestBudget, err = limit(value)
		case "timeworth":
			p.Worth, err = limit(value)
		case "partners":
			p.Partners, err = partners(value)
		default:
			if !p.define(a.Name, value) && !used(ad, a.Name) {
				p.Remarks = append(p.Remarks, unused(a, "costLimitation, testJobCostLimitation, timeWorth, require, rank, partners, plan, planTypeForFaultTolerant"))
			}
		}
		if err != nil {
			return nil, at(a, err)
		}
	}
	for _, a := range plans {
		value := classad.Env{My: ad}.Attr(a.Name)
		name, ok := value.Text()
		if !ok {
			return nil, at(a, fmt.Errorf(`it must be a name in double quotes, such as "cheapest", and is %s`, describe(value)))
		}
		if name, err = plan.Resolve(name, p.Rankings); err != nil {
			return nil, at(a, err)
		}
		if strings.EqualFold(a.Name, "plan") {
			p.Plan = name
		} else {
			p.RepairPlan = name
		}
	}
	return p, nil
}

// define takes a record with a name as facts about a site, and a list of sites as a ranking.
func (p *Policy) define(attribute string, value classad.Value) bool {
	if site, ok := siteIn(value); ok && value.Kind() == classad.KindRecord {
		p.clusters = append(p.clusters, cluster{attribute, site})
		return true
	}
	items, _ := value.List()
	ranking := plan.Ranking{Name: attribute}
	for _, item := range items {
		site, ok := siteIn(item)
		if !ok {
			return false
		}
		ranking.Sites = append(ranking.Sites, site)
	}
	if len(items) > 0 && !used(p.ad, attribute) {
		p.Rankings = append(p.Rankings, ranking)
	}
	return len(items) > 0
}

// siteIn reads a site's name from a string or a record. A host's full name stands for its first part.
func siteIn(value classad.Value) (string, bool) {
	if record, ok := value.Ad(); ok {
		value = classad.Env{My: record}.Attr("name")
	}
	name, ok := value.Text()
	name, _, _ = strings.Cut(strings.ToLower(name), ".")
	return name, ok
}

func partners(value classad.Value) ([]string, error) {
	if all, ok := value.Bool(); ok && all {
		return []string{job.AnyOwner}, nil
	} else if ok {
		return nil, nil
	}
	items, ok := value.List()
	var owners []string
	for _, item := range items {
		owner, _ := item.Text()
		ok = ok && job.CheckSiteName(strings.ToLower(owner)) == nil
		owners = append(owners, strings.ToLower(owner))
	}
	if !ok {
		return nil, errors.New(`write true, false or a list of owners, such as {"oslo", "kyoto"}`)
	}
	return owners, nil
}

// For returns the policy of a job: its file, overridden by its flags. The requirements of both must hold.
func For(w *job.Wishes) (*Policy, error) {
	p, err := Parse(w.Policy)
	if err != nil {
		return nil, fmt.Errorf("%s, %w", fileOf(w), err)
	}
	p.Budget, p.TestBudget, p.Worth = cmp.Or(w.Budget, p.Budget), cmp.Or(w.TestBudget, p.TestBudget), cmp.Or(w.Worth, p.Worth)
	if len(w.Partners) > 0 {
		p.Partners = w.Partners
	}
	if w.Require != "" {
		require, err := parseExpr(w.Require)
		if err != nil {
			return nil, fmt.Errorf("--require: %w", err)
		}
		p.requires = append(p.requires, require)
	}
	if w.Rank != "" {
		if p.rank, err = parseExpr(w.Rank); err != nil {
			return nil, fmt.Errorf("--rank: %w", err)
		}
		p.Plan = ""
	}
	switch {
	case w.Plan == job.Ask || plan.Row(w.Plan) > 0:
		p.Plan = w.Plan
	case w.Plan != "":
		if p.Plan, err = plan.Resolve(w.Plan, p.Rankings); err != nil {
			return nil, fmt.Errorf("--plan: %w", err)
		}
	case p.Plan == "" && p.rank != nil:
		p.Plan = plan.Ranked
	}
	return p, nil
}

// Check finds the mistakes in wishes before a node sees them, and returns the remarks on their policy. If they bring no
// policy, the plan may be a ranking in one that only the node has, so any name passes.
func Check(w job.Wishes) (remarks []string, err error) {
	if w.Policy == "" {
		w.Plan = ""
	}
	p, err := For(&w)
	if err != nil {
		return nil, err
	}
	if w.PolicyPath != "" && len(p.Attrs()) == 0 {
		remarks = append(remarks, w.PolicyPath+" is empty, so it sets no limit")
	}
	for _, remark := range p.Remarks {
		remarks = append(remarks, fileOf(&w)+", "+remark)
	}
	return remarks, nil
}

func fileOf(w *job.Wishes) string { return cmp.Or(w.PolicyPath, "the policy") }

// Attrs lists the attributes of the file.
func (p *Policy) Attrs() []classad.Attr { return p.ad.Attrs() }

// Allows reports whether the job may go to another owner.
func (p *Policy) Allows(owner string) bool { return Allows(p.Partners, owner) }

// Allows reports whether a list of partners takes in an owner.
func Allows(partners []string, owner string) bool {
	return slices.Contains(partners, job.AnyOwner) || slices.Contains(partners, owner)
}

// Ranks reports whether the user has a preference among sites.
func (p *Policy) Ranks() bool { return p.rank != nil }

// Judges reports whether Judge looks at the site at all.
func (p *Policy) Judges() bool { return p.rank != nil || len(p.requires) > 0 }

// Judge returns a site's rank for a job, or which requirement it does not meet.
func (p *Policy) Judge(now time.Time, j Job, s Site) (rank float64, unmet string) {
	if !p.Judges() {
		return 0, ""
	}
	env := p.Env(now, j, s)
	for _, require := range p.requires {
		if clause := env.Unmet(require); clause != nil {
			return 0, clause.String()
		}
	}
	return env.Rank(p.rank), ""
}

// Env is what the policy's expressions see: the file and the job as MY, and the site as TARGET.
func (p *Policy) Env(now time.Time, j Job, s Site) classad.Env {
	my := p.ad.With(classad.NewAd(j.values()).Attrs()...).With(classad.NewAd(s.remoteNode()).Attrs()...)
	facts := map[string]classad.Value{}
	for _, c := range p.clusters {
		if record, ok := (classad.Env{My: my}).Attr(c.attribute).Ad(); ok && c.site == s.Name {
			for _, a := range record.Attrs() {
				facts[a.Name] = classad.Env{My: record, Now: now}.Attr(a.Name)
			}
		}
	}
	return classad.Env{My: my, Target: classad.NewAd(facts).With(s.ad(s.offered()).Attrs()...), Now: now}
}

// Survey is Env with no job and no bid, for trying expressions out. With no site it holds the file alone.
func (p *Policy) Survey(now time.Time, s *Site) classad.Env {
	if s == nil {
		return classad.Env{My: p.ad, Now: now}
	}
	env := p.Env(now, Job{}, *s)
	env.Target = env.Target.With(classad.NewAd(map[string]classad.Value{"slots": {}, "start_in": {}, "task_time": {}}).Attrs()...)
	return env
}

// Requiring returns the policy with one more requirement, which has been checked, or itself if there is none.
func (p *Policy) Requiring(expression string) *Policy {
	if expression == "" {
		return p
	}
	require, err := parseExpr(expression)
	if err != nil {
		// A call that could only give error: no site meets that.
		require, _ = parseExpr("false")
	}
	narrower := *p
	narrower.requires = append(slices.Clip(p.requires), require)
	return &narrower
}
