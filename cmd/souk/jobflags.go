package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/souk/souk/market/job"
)

// jobUsage follows the name of every command that takes a job.
const jobUsage = " [flags] (-- COMMAND... | FILE [ARG...])"

// takesJob gives cmd the job flags and arguments, and makes it call do with the job that they describe and the working
// folder.
func takesJob(cmd *cobra.Command, do func(cmd *cobra.Command, draft job.Draft, dir string) error) *cobra.Command {
	var settings []job.Setting
	aliases := map[string]string{}
	flags := cmd.Flags()
	flags.SortFlags = false
	// Flags after FILE are the script's own.
	flags.SetInterspersed(false)
	for _, option := range job.Options() {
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

	cmd.Use += jobUsage
	cmd.DisableFlagsInUseLine = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := os.Getwd()
		if err != nil {
			return err
		}
		source := job.Source{Flags: settings, Command: args, Dir: dir, LookupEnv: os.LookupEnv, ReadFile: fileReader(cmd)}
		if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
			source.ScriptPath, source.Command = args[0], args[1:]
			if source.Script, err = readScript(cmd, args); err != nil {
				return usageError{err}
			}
		}
		draft, err := job.Read(source)
		if err != nil {
			return usageError{err}
		}
		return do(cmd, draft, dir)
	}
	return cmd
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

func fileReader(cmd *cobra.Command) func(string) ([]byte, error) {
	return func(path string) ([]byte, error) {
		if path == "-" {
			return io.ReadAll(cmd.InOrStdin())
		}
		return os.ReadFile(path)
	}
}

// readScript reads just enough of the file args[0] for package job to tell if it is too long.
func readScript(cmd *cobra.Command, args []string) ([]byte, error) {
	file, err := os.Open(args[0])
	var script []byte
	if err == nil {
		defer file.Close()
		script, err = io.ReadAll(io.LimitReader(file, job.MaxScript+1))
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EISDIR) {
		return nil, fmt.Errorf("there is no script called %s; to run a command, put -- before it: %s -- %s",
			args[0], cmd.CommandPath(), strings.Join(args, " "))
	}
	return script, err
}
