package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/souk/souk/node/api"
)

func (c *cli) web() *cobra.Command {
	var (
		asked api.WebRequest
		off   bool
	)
	cmd := &cobra.Command{
		Use:   "web",
		Short: "Turn the dashboard on, and print its address with your key",
		Long: `Turn the dashboard on, and print its address with your key.

Whoever has that address can run jobs as you. The dashboard stays on, across restarts of the node, until --off.
It listens on loopback unless the operator exposes it.`,
		Example: `  souk web
  souk web --listen 127.0.0.1:8700 --url https://souk.example.org    behind a proxy
  souk web --off`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if off && asked != (api.WebRequest{}) {
				return usagef("--off takes no other flag")
			} else if off {
				if err := c.client().WebOff(cmd.Context()); err != nil {
					return err
				}
				return c.show(map[string]bool{"off": true}, func(w io.Writer) { fmt.Fprintln(w, "Your dashboard is off, and its key is void") })
			}
			for _, path := range []*string{&asked.Cert, &asked.CertKey} {
				if *path == "" {
					continue
				}
				if *path, err = filepath.Abs(*path); err != nil {
					return err
				}
			}
			way, err := c.client().WebOn(cmd.Context(), asked)
			if err != nil {
				return err
			}
			if here, _ := os.Hostname(); !way.Exposed && (here != way.Host || os.Getenv("SSH_CONNECTION") != "") {
				_, port, _ := net.SplitHostPort(way.Listen)
				c.remark("from another machine, first run: ssh -N -L %s:%s %s", port, way.Listen, clean(way.Host))
			}
			return c.show(way, func(w io.Writer) { fmt.Fprintln(w, way.URL) })
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&off, "off", false, "void your key; the operator's also voids all others and closes the port")
	flags.BoolVar(&asked.NewKey, "new-key", false, "void your key, and make another")
	flags.StringVar(&asked.Listen, "listen", "", "listen at `HOST:PORT` (default: a free port of loopback, which is kept)")
	flags.StringVar(&asked.URL, "url", "", "expose it under this https `URL`")
	flags.StringVar(&asked.Cert, "cert", "", "speak TLS with the certificate in this PEM `FILE`")
	flags.StringVar(&asked.CertKey, "cert-key", "", "the PEM `FILE` with that certificate's private key")
	return cmd
}
