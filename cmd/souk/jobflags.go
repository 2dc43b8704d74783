package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/workflow"
	"github.com/souk/souk/node/client"
)

// jobUsage follows the name of every command that takes a job.
const jobUsage = " [flags] (-- COMMAND... | FILE [ARG...])"

// takesJob gives cmd the job flags and arguments, and makes it call do with the job that they describe.
func (c *cli) takesJob(cmd *cobra.Command, do func(cmd *cobra.Command, draft job.Draft) error) *cobra.Command {
	settings := addJobFlags(cmd, job.Options())
	// Flags after FILE are the script's own.
	cmd.Flags().SetInterspersed(false)
	cmd.Use += jobUsage
	cmd.DisableFlagsInUseLine = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		draft, err := c.readJob(cmd, args, *settings)
		if err != nil {
			return err
		}
		return do(cmd, draft)
	}
	return cmd
}

func (c *cli) readJob(cmd *cobra.Command, args []string, flags []job.Setting) (job.Draft, error) {
	source, err := c.source(flags)
	if err != nil {
		return job.Draft{}, err
	}
	if source.Command = args; len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
		source.ScriptPath, source.Command = args[0], args[1:]
		if source.Script, err = readScript(cmd, args, flags); err != nil {
			return job.Draft{}, usageError{err}
		}
	}
	draft, err := client.Read(source)
	if err != nil {
		return draft, usageError{err}
	}
	return draft, c.checkWishes(draft.Spec.Wishes)
}

// addJobFlags gives cmd a flag for each option, and returns where their uses will be.
func addJobFlags(cmd *cobra.Command, options []job.Option) *[]job.Setting {
	var settings []job.Setting
	aliases := map[string]string{}
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, option := range options {
		flag := flags.VarPF(jobFlag{option, &settings}, option.Name, option.Short, option.Help)
		if option.Arg == "" {
			flag.NoOptDefVal = "true"
		}
		if option.Alias != "" {
			aliases[option.Alias] = option.Name
		}
	}
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(aliases[name], name))
	})
	return &settings
}

// source lets "-" stand for standard input.
func (c *cli) source(flags []job.Setting) (job.Source, error) {
	dir, err := os.Getwd()
	source := client.NewSource(dir)
	source.Flags, source.ReadFile, source.ReadPolicy = flags, c.readFile, c.readPolicy
	return source, err
}

func (c *cli) checkWishes(wishes job.Wishes) error {
	remarks, err := policy.Check(wishes)
	if err != nil {
		return usageError{err}
	}
	c.remarkEach(remarks)
	return nil
}

// jobFlag records each use of a flag, in order, and leaves its meaning to package job.
type jobFlag struct {
	option   job.Option
	settings *[]job.Setting
}

func (f jobFlag) Set(value string) error {
	*f.settings = append(*f.settings, job.Setting{Name: f.option.Name, Value: value, Where: "--" + f.option.Name})
	return nil
}

func (f jobFlag) String() string { return "" }

// Type is the placeholder in the help page, which shows none for "bool".
func (f jobFlag) Type() string { return cmp.Or(f.option.Arg, "bool") }

func (c *cli) readFile(path string) ([]byte, error) {
	if path == "-" {
		return client.ReadList("standard input", c.stdin)
	}
	return client.ReadFile(path)
}

func (c *cli) readPolicy(path string) (text, absolute string, err error) {
	if path == "-" {
		text, err = policy.Read(c.stdin)
		return text, "", err
	}
	return client.ReadPolicy(path)
}

// readScript reads the file args[0], and says what may have been meant if there is none.
func readScript(cmd *cobra.Command, args []string, flags []job.Setting) ([]byte, error) {
	script, err := client.ReadJobFile(args[0])
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EISDIR) {
		if workflow.Is(args[0], nil) {
			return nil, fmt.Errorf("there is no workflow file called %s", args[0])
		}
		if n := len(flags); n > 0 && flags[n-1].Name == "partners" && flags[n-1].Value == "true" && len(args) > 1 {
			return nil, fmt.Errorf("there is no script called %s; to name owners, write --partners=%[1]s, and to run a command, put -- before it", args[0])
		}
		return nil, fmt.Errorf("there is no script called %s; to run a command, put -- before it: %s -- %s",
			args[0], cmd.CommandPath(), strings.Join(args, " "))
	}
	return script, err
}
