package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/node/api"
)

const unlimited = "unlimited"

func (c *cli) access() *cobra.Command {
	return family(&cobra.Command{
		Use:   "access",
		Short: "Ask for, grant, deny and list agreements with other owners",
		Long: `Ask for, grant, deny and list agreements with other owners.

An agreement lets one owner buy from one site. Without it, a partner runs nothing there.`,
	}, c.accessRequest(), c.accessGrant(), c.accessDeny(), c.accessList())
}

func (c *cli) accessRequest() *cobra.Command {
	return &cobra.Command{
		Use:     "request SITE",
		Short:   "Ask a partner's site to let you buy from it",
		Example: "  souk access request oslo",
		Args:    one("SITE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.showAgreement(c.client().RequestAccess(cmd.Context(), args[0]))
		},
	}
}

func (c *cli) accessDeny() *cobra.Command {
	return &cobra.Command{
		Use:   "deny SITE",
		Short: "Turn down the request of SITE's owner, or end its agreement",
		Long: `Turn down the request of SITE's owner, or end its agreement.

Its running tasks finish and are billed. Those that have not started go back to it.`,
		Example: "  souk access deny oslo",
		Args:    one("SITE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.showAgreement(c.client().Deny(cmd.Context(), args[0]))
		},
	}
}

func (c *cli) accessGrant() *cobra.Command {
	var terms access.Terms
	cmd := &cobra.Command{
		Use:   "grant SITE --run-as USER --credit CREDITS --max-cpus N",
		Short: "Let SITE's owner buy from this site",
		Long: `Let SITE's owner buy from this site. The terms replace all that it had before.

--credit and --max-cpus are required, and may be "unlimited". A site that runs nothing itself needs no --run-as.`,
		Example: `  souk access grant oslo --run-as grid-oslo --credit 500 --max-cpus 64
  souk access grant oslo --run-as grid-oslo --credit unlimited --max-cpus 16 --price-factor 0.5 --expires 90d`,
		Args: one("SITE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flag("credit").Changed || !cmd.Flag("max-cpus").Changed {
				return usagef("a grant needs --credit and --max-cpus; give each a number, or %q", unlimited)
			}
			if err := terms.Check(); err != nil {
				return usageError{err}
			}
			return c.showAgreement(c.client().Grant(cmd.Context(), args[0], terms))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&terms.RunAs, "run-as", "", "run its jobs as `USER`, an account for this partner alone")
	flags.Func("credit", "the most `CREDITS` that it may owe, with what its open contracts may yet cost", limit(&terms.Credit, money.Parse))
	flags.Func("max-cpus", "it may hold `N` cores at once", limit(&terms.MaxCPUs, wholeNumber))
	flags.Func("max-gpus", "it may hold `N` GPUs at once (default: no limit)", limit(&terms.MaxGPUs, wholeNumber))
	flags.Func("max-time", "the longest `TIME` of a task (default: no limit)", func(text string) error {
		longest, err := job.ParseTime(text)
		terms.MaxTime = job.InSeconds(longest)
		return err
	})
	flags.Func("price-factor", "multiply this site's prices by `F` (default 1)", func(text string) error {
		factor, err := money.Parse(text)
		if err != nil {
			return errors.New("write a factor such as 0.5 or 2, with a point and at most 6 decimals")
		}
		terms.PriceFactor = &factor
		return nil
	})
	flags.BoolVar(&terms.Resell, "resell", false, "let it bring other owners' jobs")
	flags.BoolVar(&terms.Compete, "compete", false, "let its jobs queue like local ones (default: spare capacity only)")
	flags.StringVar(&terms.Partition, "partition", "", "the batch system's partition or queue, by `NAME`, for all its jobs")
	flags.StringVar(&terms.Account, "account", "", "the batch system's account or project, by `NAME`, for all its jobs")
	flags.Func("expires", "end the agreement at the start of `DATE`, as in 2030-01-31, or after a time such as 90d", func(text string) (err error) {
		if terms.Expires, err = job.ParseMoment(text, time.Now()); err == nil && !terms.Expires.After(time.Now()) {
			return errors.New("that has passed; to end an agreement now, use 'souk access deny'")
		}
		return err
	})
	return cmd
}

// limit reads a flag that may be unlimited.
func limit[T any](field **T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		if *field = nil; strings.EqualFold(text, unlimited) {
			return nil
		}
		value, err := parse(text)
		if err != nil {
			return fmt.Errorf("%w; for no limit, write %s", err, unlimited)
		}
		*field = &value
		return nil
	}
}

func wholeNumber(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, errors.New("it is not a whole number")
	}
	return n, nil
}

func (c *cli) accessList() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List agreements and requests, in both directions",
		Long: `List agreements and requests, in both directions.

SELLER is a site and BUYER an owner. Where this site sells, OWES is what the buyer has not settled, and HELD what its open
contracts have set aside. Together they stay within its credit.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			agreements, err := c.client().Agreements(cmd.Context())
			if err != nil {
				return err
			}
			return c.show(list(agreements), func(w io.Writer) { writeAgreements(w, agreements...) })
		},
	}
}

func (c *cli) showAgreement(a api.Agreement, err error) error {
	if err != nil {
		return err
	}
	if a.Undelivered {
		c.remark("%s has not confirmed the request yet; the node keeps trying", clean(a.Seller))
	} else if a.State == access.Requested {
		c.remark("the operator of %s answers with 'souk access grant %s' or 'deny'; 'souk access list' will show it", clean(a.Seller), clean(a.Buyer))
	}
	return c.show(a, func(w io.Writer) { writeAgreements(w, a) })
}

func writeAgreements(w io.Writer, agreements ...api.Agreement) {
	t := newTable(w, "SELLER", "BUYER", "STATE", "OWES", "HELD", "TERMS")
	for _, a := range agreements {
		state := string(a.State)
		if a.Undelivered {
			state += ", undelivered"
		}
		t.row(a.Seller, a.Buyer, state, a.Owes, a.Held, termsText(a.Terms))
	}
	t.end()
}

// termsText writes terms as the flags that grant them, since to change one means giving them all again.
func termsText(t *access.Terms) string {
	if t == nil {
		return "-"
	}
	var words []string
	flag := func(name, value string) {
		if value != "" {
			words = append(words, "--"+name, value)
		}
	}
	flag("run-as", t.RunAs)
	flag("credit", cmp.Or(ifAny(t.Credit), unlimited))
	flag("max-cpus", cmp.Or(ifAny(t.MaxCPUs), unlimited))
	flag("max-gpus", ifAny(t.MaxGPUs))
	if t.MaxTime > 0 {
		flag("max-time", job.FormatTime(t.MaxTime.Duration()))
	}
	flag("price-factor", ifAny(t.PriceFactor))
	flag("partition", t.Partition)
	flag("account", t.Account)
	if !t.Expires.IsZero() {
		flag("expires", t.Expires.Local().Format(time.RFC3339))
	}
	if t.Resell {
		words = append(words, "--resell")
	}
	if t.Compete {
		words = append(words, "--compete")
	}
	return shellWords(words)
}

func ifAny[T int | money.Amount](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}
