// Package demo shows Souk at work. It starts three real nodes on loopback, runs a computation on them with the same
// commands that a user would type, checks the answer, and removes every process and file again.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

// showLimit and tidyLimit together keep a demo under 20 seconds, whatever goes wrong.
const (
	showLimit = 15 * time.Second
	tidyLimit = 4 * time.Second
)

// ErrStopped is the end of a demo whose context ended, and which left nothing behind.
var ErrStopped = errors.New("the demo was stopped, and has tidied up")

type site struct {
	name, cpus, price string
	port              bool
}

// The first site founds the grid and holds the job.
var sites = []site{
	{"lyon", "2", "36", true},
	{"nancy", "4", "72", true},
	{"rennes", "1", "18", false},
}

// Demo is one run of the demonstration.
type Demo struct {
	// Souk is the path of the souk program.
	Souk string
	// Keep leaves the nodes running after a success.
	Keep bool
	// Story gets the commands and what they print. If Terminal is set, their remarks and progress bar go there instead.
	Story    io.Writer
	Terminal *os.File

	dir string
}

// Result is a demo that gave the right answer.
type Result struct {
	Job   string         `json:"job"`
	Sites map[string]int `json:"sites"`
	// Motif is the commonest word in the genome, and Count how often it occurs.
	Motif string `json:"motif"`
	Count int    `json:"count"`
	// Verified counts the words whose totals were compared with a count made without the grid.
	Verified int         `json:"verified"`
	Took     job.Seconds `json:"took_s"`
	// Homes are the nodes that were kept.
	Homes []string `json:"homes"`
}

// Run gives the demonstration. It tidies up also when it fails or ctx ends.
func (d *Demo) Run(ctx context.Context) (result Result, err error) {
	began := time.Now()
	if _, err := exec.LookPath("awk"); err != nil {
		return result, errors.New("the demo's job is written in awk, which is not on the PATH; install it")
	}
	if d.dir, err = os.MkdirTemp("", "souk-demo-"); err != nil {
		return result, err
	}
	limited, stop := context.WithTimeout(ctx, showLimit)
	defer stop()
	if result, err = d.show(limited); err != nil && ctx.Err() != nil {
		err = ErrStopped
	} else if err != nil && limited.Err() != nil {
		err = fmt.Errorf("the demo gave up after %s, perhaps because this machine is very busy: %w", showLimit, err)
	}

	result.Homes = []string{}
	if err == nil && d.Keep {
		for _, s := range sites {
			result.Homes = append(result.Homes, d.home(s))
		}
		d.say("The sites are still up. Try them, and then stop them:\n\n  export SOUK_HOME=%s\n  souk run -a 1-20 -- printenv SOUK_SITE\n"+
			"  for s in %s; do souk --home %s/$s down; done; rm -r %[3]s", result.Homes[0], names(), d.dir)
	} else if untidy := d.tidy(context.WithoutCancel(ctx)); untidy != nil && errors.Is(err, ErrStopped) {
		err = untidy
	} else if err = errors.Join(err, untidy); err == nil {
		d.say("The sites are stopped and their files removed. To keep them and try more, run: souk demo --keep")
	}
	result.Took = job.InSeconds(time.Since(began))
	return result, err
}

func (d *Demo) show(ctx context.Context) (result Result, err error) {
	// The nodes must not take a relative TMPDIR as relative to the demo's folder.
	if dir, err := filepath.Abs(d.dir); err == nil {
		d.dir = dir
	}
	node := client.New(d.home(sites[0]))
	defer node.Close()
	if err := d.startGrid(ctx, node); err != nil {
		return result, err
	}

	genome := newGenome()
	if err := writeJob(d.dir, genome); err != nil {
		return result, err
	}
	for _, step := range []struct {
		story   string
		command []string
	}{
		{"They gossip their load, so each knows the others.", []string{"peers"}},
		{fmt.Sprintf("The job: find the motif hidden in %s, %.1f MB of random DNA. %s counts every %d-letter word, in %d tasks.\n"+
			"Each site answers a request with a bid.", genomeFile, float64(len(genome))/1e6, scriptFile, wordLength, tasks), []string{"bids", scriptFile}},
		{"The bids give plans, which trade time for cost.", []string{"plans", scriptFile}},
		{"Run the fastest. The genome goes to each site, and each task's counts come back.",
			[]string{"run", "--plan", "fastest", "--into", resultFolder, scriptFile}},
	} {
		d.say("%s", step.story)
		d.prompt(typed(sites[0], step.command...))
		if err := d.perform(d.command(ctx, sites[0], step.command...), d.Story); err != nil {
			return result, err
		}
	}

	status, err := node.Status(ctx, "last", 0)
	if err != nil {
		return result, err
	}
	counts, err := check(filepath.Join(d.dir, resultFolder), genome)
	if err != nil {
		return result, err
	}
	motif := commonest(counts)
	d.say("The motif is %s, found %d times. All %d totals match a count made without the grid.", motif, counts[motif], len(counts))
	return Result{Job: status.Job, Sites: status.Sites, Motif: motif, Count: counts[motif], Verified: len(counts)}, nil
}

// startGrid returns when the first site has a report from every site.
func (d *Demo) startGrid(ctx context.Context, first *client.Client) error {
	fmt.Fprintf(d.Story, "Three sites of different size and price start in %s. The last has no open port.\n", d.dir)
	for i, s := range sites {
		args := []string{"up", "--name", s.name, "--lrm", "local", "--cpus", s.cpus, "--price", s.price}
		if s.port {
			args = append(args, "--listen", "127.0.0.1:0")
		}
		var token bytes.Buffer
		var invite string
		if i > 0 {
			if err := d.perform(d.command(ctx, sites[0], "invite"), &token); err != nil {
				return err
			}
			args, invite = append(args, "--join", "-"), typed(sites[0], "invite")+" | "
		}
		d.prompt(invite + typed(s, args...))
		up := d.command(ctx, s, args...)
		up.Stdin = &token
		if err := d.perform(up, d.Story); err != nil {
			return err
		}
	}
	unready := func(p api.Peer) bool { return p.State != "alive" || p.CPUs == 0 }
	for {
		peers, err := first.Peers(ctx)
		if err != nil {
			return fmt.Errorf("waiting for the sites to hear of each other: %w", err)
		} else if len(peers) == len(sites) && !slices.ContainsFunc(peers, unready) {
			return nil
		}
		time.Sleep(poll)
	}
}

func (d *Demo) home(s site) string { return filepath.Join(d.dir, s.name) }

func names() string {
	var all []string
	for _, s := range sites {
		all = append(all, s.name)
	}
	return strings.Join(all, " ")
}

func (d *Demo) say(format string, args ...any) { fmt.Fprintf(d.Story, "\n"+format+"\n", args...) }

func (d *Demo) prompt(line string) { fmt.Fprintf(d.Story, "\n$ %s\n", line) }

// typed is a command as somebody in the demo's folder would type it.
func typed(at site, args ...string) string {
	return "souk --home " + at.name + " " + strings.Join(args, " ")
}

func (d *Demo) command(ctx context.Context, at site, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.Souk, append([]string{"--home", d.home(at)}, args...)...)
	cmd.Dir = d.dir
	cmd.WaitDelay = time.Second
	return cmd
}

// perform runs a command whose data goes to out. Its error repeats the command's remarks, as nobody may read the story.
func (d *Demo) perform(cmd *exec.Cmd, out io.Writer) error {
	var remarks bytes.Buffer
	cmd.Stdout, cmd.Stderr = out, &remarks
	if d.Terminal != nil {
		cmd.Stderr = d.Terminal
	}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("'souk %s' failed: %w\n%s", strings.Join(cmd.Args[3:], " "), err, bytes.TrimSpace(remarks.Bytes()))
	}
	_, err := remarks.WriteTo(d.Story)
	return err
}
