package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/souk/souk/market/advice"
)

const (
	// completeWithin keeps a frozen node from freezing the shell.
	completeWithin = 2 * time.Second
	completedJobs  = 50
)

// choices lists what may stand for a placeholder. With no node to ask, there is nothing.
type choices func(context.Context) []cobra.Completion

func (c *cli) jobChoices(ctx context.Context) (ids []cobra.Completion) {
	jobs, _ := c.client().Jobs(ctx, completedJobs)
	for _, j := range jobs {
		ids = append(ids, cobra.CompletionWithDesc(j.Job, clean(j.Name)+", "+string(j.State)))
	}
	return append(ids, "last")
}

func (c *cli) siteChoices(ctx context.Context) (names []cobra.Completion) {
	peers, _ := c.client().Peers(ctx)
	for _, p := range peers {
		names = append(names, cobra.CompletionWithDesc(p.Name, p.State))
	}
	return names
}

func (c *cli) adviceChoices(ctx context.Context) (ids []cobra.Completion) {
	all, _ := c.client().Advice(ctx, "")
	for _, a := range all {
		if a.State == advice.Proposed {
			ids = append(ids, cobra.CompletionWithDesc(a.ID, clean(a.Action())))
		}
	}
	return ids
}

func words(list ...string) choices { return func(context.Context) []cobra.Completion { return list } }

// completeAll goes by the placeholders in each command's usage and flags, so that a new command needs nothing of its own.
func (c *cli) completeAll(root *cobra.Command) {
	byPlaceholder := map[string]choices{
		"JOB": c.jobChoices, "SITE": c.siteChoices, "PEER": c.siteChoices, "PLAN": words("fastest", "balanced", "cheapest", "ask"),
		"EVENT": words("begin", "end", "fail", "advice", "all", "none"), "advice ID": c.adviceChoices,
	}
	eachCommand(root, func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			placeholder, _ := pflag.UnquoteUsage(f)
			if list := byPlaceholder[strings.TrimSuffix(placeholder, ",...")]; list != nil {
				_ = cmd.RegisterFlagCompletionFunc(f.Name, offer(list)) // It fails for a flag that has its own.
			}
		})
		// Only the words before the first flag are arguments.
		usage, _, _ := strings.Cut(cmd.Use, " --")
		placeholders := strings.Fields(usage)[1:]
		if cmd.ValidArgsFunction != nil || len(placeholders) == 0 {
			return
		}
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			placeholder := placeholders[min(len(args), len(placeholders)-1)]
			name := strings.Trim(placeholder, "[].")
			list, ofFamily := byPlaceholder[cmd.Parent().Name()+" "+name]
			if !ofFamily {
				list = byPlaceholder[name]
			}
			switch {
			case list == nil:
				return nil, cobra.ShellCompDirectiveDefault
			case len(args) >= len(placeholders) && !strings.Contains(placeholder, "..."):
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return offer(list)(cmd, args, typed)
		}
	})
}

// offer completes the last item of a list with commas.
func offer(list choices) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (found []cobra.Completion, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completeWithin)
		defer cancel()
		before := typed[:strings.LastIndex(typed, ",")+1]
		given := slices.Concat(args, strings.Split(before, ","))
		for _, choice := range list(ctx) {
			if word, _, _ := strings.Cut(choice, "\t"); strings.HasPrefix(before+word, typed) && !slices.Contains(given, word) {
				found = append(found, before+choice)
			}
		}
		return found, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

// eachCommand visits a command and all that the help shows below it.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			eachCommand(sub, visit)
		}
	}
}
