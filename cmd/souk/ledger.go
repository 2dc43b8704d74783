package main

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

// grouping is one value of --by.
type grouping struct {
	heading func(api.LedgerEntry) client.Heading
	columns []string
	cells   func(client.Heading) []string
}

var groupings = map[string]grouping{
	"peer": {client.ByPeer, []string{"peer", "owner"}, func(h client.Heading) []string { return []string{h.Peer, h.Owner} }},
	"job":  {client.ByJob, []string{"job", "origin", "user"}, func(h client.Heading) []string { return []string{h.Job, h.Origin, h.User} }},
	"user": {client.ByUser, []string{"origin", "user"}, func(h client.Heading) []string { return []string{h.Origin, h.User} }},
}

func (c *cli) ledger() *cobra.Command {
	var (
		since        time.Time
		by           string
		audit, asCSV bool
	)
	cmd := &cobra.Command{
		Use:   "ledger",
		Short: "Show who owes what, and who ran what",
		Long: `Show what this site has bought and sold, in credits.

OWES is what the peer has yet to settle, and OWED what this site has. DISPUTED, a part of OWES, is for work that the
peer's receipts leave out. ORIGIN is the site to which USER submitted the job; no USER means that node's own account.
With --since, a contract counts in full if it last changed then or later.`,
		Example: `  souk ledger
  souk ledger --since 2030-01-01 --by user --csv > january.csv
  souk ledger --audit --since 7d    who ran which command, as which account and batch job`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch _, known := groupings[by]; {
			case !known:
				return fmt.Errorf("--by %s: give peer, job or user", by)
			case audit && cmd.Flag("by").Changed:
				return errors.New("give --audit or --by, not both")
			case asCSV && c.json:
				return errors.New("give --csv or --json, not both")
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			entries := c.client().Ledger(cmd.Context(), since)
			switch {
			case audit:
				return auditSheet(entries).show(c, asCSV)
			case by == "peer" && since.IsZero():
				return balanceSheet(rowsOf(c.client().Balances(cmd.Context()))).show(c, asCSV)
			}
			return groupings[by].sheet(entries).show(c, asCSV)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Func("since", "only from `DATE` on, as in 2030-01-31, monday or 7d", func(text string) (err error) {
		since, err = job.ParsePast(text, time.Now())
		return err
	})
	flags.StringVar(&by, "by", "peer", "sum by `WHAT`: peer, job or user")
	flags.BoolVar(&audit, "audit", false, "list every contract, with its command, account and batch jobs")
	flags.BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.AddCommand(c.settle())
	return cmd
}

func balanceSheet(balances iter.Seq2[api.Balance, error]) sheet[api.Balance] {
	return sheet[api.Balance]{
		columns: []string{"peer", "owner", "bought", "sold", "owes", "owed", "disputed"},
		cells: func(b api.Balance) []string {
			return []string{b.Peer, b.Owner, b.Bought.String(), b.Sold.String(), b.Owes.String(), b.Owed.String(), b.Disputed.String()}
		},
		rows: balances,
	}
}

func (g grouping) sheet(entries iter.Seq2[api.LedgerEntry, error]) sheet[client.Total] {
	return sheet[client.Total]{
		columns: append(g.columns, "bought", "sold"),
		cells:   func(t client.Total) []string { return append(g.cells(t.Heading), t.Bought.String(), t.Sold.String()) },
		rows:    rowsOf(client.Totals(entries, g.heading)),
	}
}

func auditSheet(entries iter.Seq2[api.LedgerEntry, error]) sheet[api.LedgerEntry] {
	return sheet[api.LedgerEntry]{
		columns: []string{"at", "side", "peer", "owner", "job", "origin", "user", "run_as", "lrm_jobs", "attempts", "seconds", "charge", "command"},
		cells: func(e api.LedgerEntry) []string {
			return []string{
				e.At.Local().Format(time.RFC3339), e.Side, e.Peer, e.Owner, e.Job, e.Origin, e.User, e.RunAs, strings.Join(e.LRMJobs, " "),
				strconv.Itoa(e.Attempts), strconv.FormatFloat(e.Seconds, 'f', -1, 64), e.Charge.String(), shellWords(e.Command),
			}
		},
		rows: entries,
	}
}

func (c *cli) settle() *cobra.Command {
	return &cobra.Command{
		Use:   "settle PEER",
		Short: "Mark as paid all that PEER's owner owes this site",
		Long: `Mark as paid all that PEER's owner owes this site, which frees its credit.

Souk moves no money: run this once you have been paid.`,
		Example: "  souk ledger settle oslo",
		Args:    one("PEER"),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := c.client().Settle(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return c.show(s, func(w io.Writer) {
				if s.Settled == 0 {
					fmt.Fprintln(w, clean(s.Owner), "owes nothing")
				} else {
					fmt.Fprintln(w, "settled", credits(&s.Settled), "that", clean(s.Owner), "owed")
				}
			})
		},
	}
}
