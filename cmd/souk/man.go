package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Cobra's own generator would link a Markdown engine into every start of the program, and take the help for Markdown.
func (c *cli) man() *cobra.Command {
	return &cobra.Command{
		Use:     "man DIR",
		Short:   "Write a man page for each command into a folder",
		Example: "  souk man ~/.local/share/man/man1",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			err := os.MkdirAll(args[0], 0o755)
			eachCommand(cmd.Root(), func(cmd *cobra.Command) {
				if err == nil {
					err = os.WriteFile(filepath.Join(args[0], pageName(cmd)+".1"), []byte(manPage(cmd)), 0o644)
				}
			})
			return err
		},
	}
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// roff keeps text from being read as requests, and its hyphens and quotes fit to be pasted into a shell.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n", "\n\\&").Replace(text)
}

func manPage(cmd *cobra.Command) string {
	page := &strings.Builder{}
	fmt.Fprintf(page, ".TH %s 1 \"\" Souk \"Souk manual\"\n.nh\n.ad l\n", strings.ToUpper(pageName(cmd)))
	fmt.Fprintf(page, ".SH NAME\n%s \\- %s\n.SH SYNOPSIS\n%s\n.SH DESCRIPTION\n", pageName(cmd), roff(cmd.Short), roff(cmd.UseLine()))
	for paragraph := range strings.SplitSeq(strings.TrimRight(cmp.Or(cmd.Long, cmd.Short+"."), "\n"), "\n\n") {
		format := ".PP\n%s\n"
		if strings.Contains(paragraph, "  ") || strings.Contains(paragraph, "\t") {
			format = ".PP\n.nf\n%s\n.fi\n"
		}
		fmt.Fprintf(page, format, roff(paragraph))
	}
	if cmd.HasAvailableSubCommands() {
		page.WriteString(".SH COMMANDS\n")
	}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			fmt.Fprintf(page, ".TP\n.BR %s (1)\n%s\n", roff(pageName(sub)), roff(sub.Short))
		}
	}
	page.WriteString(".SH OPTIONS\n")
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		flags.VisitAll(func(f *pflag.Flag) {
			name := "--" + f.Name
			if f.Shorthand != "" {
				name = "-" + f.Shorthand + ", " + name
			}
			if placeholder, help := pflag.UnquoteUsage(f); !f.Hidden && f.Name != "help" {
				fmt.Fprintf(page, ".TP\n\\fB%s\\fP \\fI%s\\fP\n%s\n", roff(name), roff(placeholder), roff(help))
			}
		})
	}
	if cmd.Example != "" {
		fmt.Fprintf(page, ".SH EXAMPLES\n.nf\n%s\n.fi\n", roff(cmd.Example))
	}
	if cmd.HasParent() {
		fmt.Fprintf(page, ".SH SEE ALSO\n.BR %s (1)\n", roff(pageName(cmd.Parent())))
	}
	return page.String()
}
