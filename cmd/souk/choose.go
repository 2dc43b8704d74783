package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/node/api"
)

// chooser lets the user pick a plan. It talks on standard error, as standard output is for the job's id or output.
type chooser struct {
	*cli
	answers *bufio.Scanner
	// typed is set if a person is there to correct a wrong answer.
	typed bool
}

func (c *cli) chooser() *chooser {
	file, ok := c.stdin.(*os.File)
	return &chooser{c, bufio.NewScanner(c.stdin), ok && terminal(file) != nil}
}

// choose shows the plans of a quote, and puts the user's pick into wishes.
func (c *chooser) choose(ctx context.Context, q api.Quote, wishes *job.Wishes) error {
	if len(q.Plans) == 0 {
		c.remarkEach(q.Remarks)
		return noPlan(q)
	}
	writePlans(c.stderr, q.Plans)
	c.remarkEach(quoteRemarks(q))
	for {
		answer, err := c.answer(ctx)
		if err != nil {
			return err
		}
		if err = pick(q.Plans, answer, wishes); err == nil || !c.typed {
			return err
		}
		c.remark("%v", err)
	}
}

func (c *chooser) answer(ctx context.Context) (string, error) {
	if c.typed {
		fmt.Fprint(c.stderr, "Which plan? Give its number or name: ")
	}
	read := make(chan bool, 1)
	go func() { read <- c.answers.Scan() }()
	var err error
	select {
	case ok := <-read:
		if ok {
			return strings.Trim(c.answers.Text(), "\ufeff \t"), nil
		}
		err = usagef("no plan was picked: standard input has no answer; give one there, or a name or number to --plan")
	case <-ctx.Done():
		err = ctx.Err()
	}
	if c.typed {
		fmt.Fprintln(c.stderr)
	}
	return "", err
}

// pick sets the wishes that stand for a row's number or a name in the table.
func pick(plans []api.Plan, answer string, wishes *job.Wishes) error {
	if row := plan.Row(answer); row > 0 && row <= len(plans) {
		// The node reads a cost as the fastest plan that is no dearer, which a beaten plan never is.
		if p := plans[row-1]; p.Beaten && len(p.Names) > 0 {
			wishes.Plan = p.Names[0]
		} else {
			wishes.Plan, wishes.PlanCost = strconv.Itoa(row), &p.Cost
		}
		return nil
	}
	var shown []plan.Ranking
	for _, p := range plans {
		for _, name := range p.Names {
			shown = append(shown, plan.Ranking{Name: name})
		}
	}
	if name, err := plan.Resolve(answer, shown); err == nil && slices.ContainsFunc(shown, func(r plan.Ranking) bool { return r.Name == name }) {
		wishes.Plan = name
		return nil
	}
	return usagef("%.80q is not in the table; give a number from 1 to %d, or a name", answer, len(plans))
}
