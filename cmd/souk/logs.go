package main

import (
	"context"
	"encoding/json"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

func (c *cli) logs() *cobra.Command {
	var follow, stderr bool
	cmd := &cobra.Command{
		Use:   "logs JOB",
		Short: "Print what a job's tasks printed, in order",
		Long: `Print what a job's tasks printed, in order. A running task shows what it has printed so far.

With --json it prints a list of {name, attempt, text}, one for each task that printed something.`,
		Example: `  souk logs last
  souk logs lyon-42.7 --stderr    one task's errors
  souk logs lyon-42.count         one step of a workflow
  souk logs -f lyon-42            keep printing until the job ends`,
		Args: oneJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			id, stream := args[0], client.Stdout
			if stderr {
				stream = client.Stderr
			}
			detached := func() string { return "stopped reading; " + id + " is not affected" }
			return c.watching(cmd.Context(), detached, func(ctx context.Context, w *watcher) (err error) {
				var sink client.Sink = plainLog{w.screen}
				if c.json {
					log := &jsonLog{screen: w.screen}
					defer func() { log.close(err == nil) }()
					sink = log
				}
				if !follow {
					return w.node.Tail(id, sink, stream).All(ctx)
				}
				pinned, err := w.pin(ctx, id)
				if err != nil {
					return err
				}
				_, err = w.follow(ctx, pinned, w.node.Tail(pinned, sink, stream))
				return err
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the job ends")
	cmd.Flags().BoolVar(&stderr, "stderr", false, "print the tasks' standard error instead")
	return cmd
}

// plainLog puts either stream on standard output, because it is the data that was asked for.
type plainLog struct{ *screen }

func (l plainLog) Output(task api.Task, _ client.Stream, p []byte) error {
	return l.screen.Output(task, client.Stdout, p)
}

// jsonLog writes a list with an element for each attempt, without ever holding a task's whole output.
type jsonLog struct {
	*screen
	// open is the attempt whose text is being written, if started is set.
	open    api.Task
	started bool
	// split is the start of a character whose end has yet to come.
	split []byte
}

func (l *jsonLog) Output(task api.Task, _ client.Stream, p []byte) error {
	var out []byte
	if !l.started || task.Number != l.open.Number || task.Attempt != l.open.Attempt {
		out = []byte("[")
		if l.started {
			out = append(l.endElement(), ",\n"...)
		}
		head, _ := json.Marshal(struct { // Strings and numbers always encode.
			Name    string `json:"name"`
			Attempt int    `json:"attempt"`
		}{task.Name, task.Attempt})
		out = append(append(out, head[:len(head)-1]...), `,"text":"`...)
		l.open, l.started = task, true
	}
	text := append(l.split, p...) //nolint:gocritic // split is replaced below.
	whole := len(text)
	for i := max(whole-utf8.UTFMax+1, 0); i < whole; i++ {
		if !utf8.FullRune(text[i:]) {
			whole = i
		}
	}
	out = append(out, escaped(text[:whole])...)
	l.split = text[whole:]
	return l.screen.Output(task, client.Stdout, out)
}

func (l *jsonLog) endElement() []byte {
	rest := escaped(l.split)
	l.split = nil
	return append(rest, `"}`...)
}

// close ends the list. After a failure with nothing written, it leaves standard output to the error.
func (l *jsonLog) close(ok bool) {
	var out []byte
	if l.started {
		out = append(l.endElement(), "]\n"...)
	} else if ok {
		out = []byte("[]\n")
	}
	_ = l.screen.Output(l.open, client.Stdout, out) // The error sticks, and the screen's end reports it.
}

// escaped is text as it stands between the quotes of a JSON string.
func escaped(text []byte) []byte {
	quoted, _ := json.Marshal(string(text)) // A string always encodes.
	return quoted[1 : len(quoted)-1]
}
