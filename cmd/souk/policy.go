package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/policy"
)

func (c *cli) policy() *cobra.Command {
	return family(&cobra.Command{
		Use:   "policy",
		Short: "Check a policy or rules file, or try a ClassAd expression",
	}, c.policyCheck(), c.policyEval())
}

// checked is a file as Souk understood it.
type checked struct {
	// Kind is "policy" or "rules". Attributes holds each expression, of which a policy's mean what follows.
	Kind       string              `json:"kind"`
	Attributes map[string]string   `json:"attributes"`
	Remarks    []string            `json:"remarks"`
	Plan       string              `json:"plan,omitempty"`
	RepairPlan string              `json:"repair_plan,omitempty"`
	Budget     *money.Amount       `json:"budget,omitempty"`
	TestBudget *money.Amount       `json:"test_budget,omitempty"`
	Worth      *money.Amount       `json:"worth,omitempty"`
	Partners   []string            `json:"partners,omitempty"`
	Rankings   map[string][]string `json:"rankings,omitempty"`
}

func (c *cli) policyCheck() *cobra.Command {
	var rules bool
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Find the mistakes in a policy or a seller's rules; needs no node",
		Long: `Find the mistakes in a policy or a seller's rules, and show what the file says. It needs no node.

A mistake is exit 2. An attribute that has no effect is only remarked on. - is standard input.`,
		Example: `  souk policy check night.ad
  souk policy check ~/.local/state/souk/rules.ad`,
		Args: one("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			text, _, err := c.readPolicy(args[0])
			if err != nil {
				return usageError{err}
			}
			check := checkPolicy
			if rules || !cmd.Flag("rules").Changed && filepath.Base(args[0]) == "rules.ad" {
				check = checkRules
			}
			file, err := check(text)
			if err != nil {
				return usagef("%s, %w", args[0], err)
			}
			for _, remark := range file.Remarks {
				c.remark("%s, %s", args[0], remark)
			}
			return c.show(file, file.write)
		},
	}
	cmd.Flags().BoolVar(&rules, "rules", false, "read it as a seller's rules (default: if it is called rules.ad)")
	return cmd
}

func newChecked(kind string, attrs []classad.Attr, remarks []string) checked {
	file := checked{Kind: kind, Attributes: map[string]string{}, Remarks: list(remarks), Rankings: map[string][]string{}}
	for _, a := range attrs {
		file.Attributes[strings.ToLower(a.Name)] = a.Expr.String()
	}
	return file
}

func checkPolicy(text string) (checked, error) {
	p, err := policy.Parse(text)
	if err != nil {
		return checked{}, err
	}
	file := newChecked("policy", p.Attrs(), p.Remarks)
	file.Plan, file.RepairPlan, file.Partners = p.Plan, p.RepairPlan, p.Partners
	file.Budget, file.TestBudget, file.Worth = p.Budget, p.TestBudget, p.Worth
	for _, r := range p.Rankings {
		file.Rankings[r.Name] = r.Sites
	}
	return file, nil
}

func checkRules(text string) (checked, error) {
	r, err := policy.ParseRules(text)
	if r == nil {
		return newChecked("rules", nil, nil), err
	}
	return newChecked("rules", r.Attrs(), r.Remarks), nil
}

func (f checked) write(w io.Writer) {
	t := newTable(w)
	t.field("Valid", f.Kind+" with "+count(len(f.Attributes), "attribute"))
	if f.Kind == "rules" {
		t.field("Admit", f.Attributes["admit"])
		t.field("Reason", f.Attributes["reason"])
		t.field("Price", f.Attributes["price"])
		t.field("GPU price", f.Attributes["gpu_price"])
	} else {
		t.field("Require", f.Attributes["require"])
		t.field("Require", f.Attributes["requirements"])
		t.field("Rank", f.Attributes["rank"])
		t.field("Partners", partnersText(f.Partners))
		t.field("Plan", f.Plan)
		t.field("Repair plan", f.RepairPlan)
		writeLimits(t, f.Budget, f.TestBudget, f.Worth)
		t.field("Rankings", bySite(f.Rankings, func(sites []string) string { return "{" + strings.Join(sites, ", ") + "}" }))
	}
	t.end()
}

func (c *cli) policyEval() *cobra.Command {
	var site, file string
	cmd := &cobra.Command{
		Use:   "eval EXPRESSION",
		Short: "Print the value of a ClassAd expression",
		Long: `Print the value of a ClassAd expression, and if it is undefined or error, why.

Only --site needs a node. The expression then sees the site's last report; what comes from a job or a bid is undefined.`,
		Example: `  souk policy eval 'member("ssd", {"ssd", "ib"}) ? 7 / 2 : 0'
  souk policy eval --site oslo 'free_cpus >= 8 && price < 2'
  souk policy eval --site oslo --policy night.ad require`,
		Args: one("EXPRESSION, in single quotes"),
		RunE: func(cmd *cobra.Command, args []string) error {
			x, err := classad.ParseExpr(args[0])
			if err != nil {
				return usagef("the expression, %w", err)
			}
			env, err := c.survey(cmd.Context(), file, site)
			if err != nil {
				return err
			}
			value := env.Eval(x)
			if why := value.Why(); why != "" {
				c.remark("%s", why)
			}
			return c.show(struct {
				Value string `json:"value"`
				Why   string `json:"why,omitempty"`
			}{value.String(), value.Why()}, func(w io.Writer) { fmt.Fprintln(w, value) })
		},
	}
	cmd.Flags().StringVar(&site, "site", "", "see the attributes of this `SITE` of the grid")
	cmd.Flags().StringVar(&file, "policy", "", "see the attributes of this policy `FILE`")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return errors.Join(err, errors.New("put -- before an expression that starts with a minus"))
	})
	return cmd
}

// survey is what an expression sees of a policy file and a site, either of which may be empty.
func (c *cli) survey(ctx context.Context, file, site string) (env classad.Env, err error) {
	var text string
	if file != "" {
		if text, _, err = c.readPolicy(file); err != nil {
			return env, usageError{err}
		}
	}
	p, err := policy.Parse(text)
	if err != nil {
		return env, usagef("%s, %w", file, err)
	}
	var target *policy.Site
	if site != "" {
		if target, err = c.client().Site(ctx, site); err != nil {
			return env, err
		}
	}
	env = p.Survey(time.Now(), target)
	env.Seed = rand.Uint64()
	return env, nil
}
