package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/notify"
)

// tryLater is EX_TEMPFAIL, on which a mail server keeps the mail and runs the filter again.
const tryLater = exit(75)

func (c *cli) adviceReply() *cobra.Command {
	return &cobra.Command{
		Use:   "reply",
		Short: "Answer advice with the mail on standard input, as a mail filter",
		Long: `Answer advice with the mail on standard input, which must be a reply to its notice that starts with accept or deny.

Bounces and automatic replies do nothing. While the node is stopped or out of room the exit code is 75, so that the mail server tries again.`,
		Example: `  echo '"|/usr/bin/souk advice reply"' > ~/.forward`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token, answer, err := notify.ReadReply(c.stdin)
			// A mail server takes a pipe that is closed early for a failure.
			_, _ = io.Copy(io.Discard, c.stdin)
			if errors.Is(err, notify.ErrAutomatic) {
				return c.show(map[string]string{"ignored": err.Error()}, func(w io.Writer) { fmt.Fprintln(w, "Ignored:", err) })
			} else if err != nil {
				return usageError{err}
			}
			q, err := c.client().Answer(cmd.Context(), token, answer)
			if failure, ok := errors.AsType[*api.Error](err); client.Away(err) || ok && failure.Status >= http.StatusInternalServerError {
				c.remark("%v", err)
				return tryLater
			} else if err != nil {
				return err
			}
			return c.show(q, func(w io.Writer) { fmt.Fprintln(w, notify.Outcome(answer), "advice", clean(q.Advice)) })
		},
	}
}
