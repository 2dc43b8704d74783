// Package doctor examines a site, and says what is wrong and how to mend it.
//
// Each topic has a look, which gathers facts, and a judge, a pure function from those facts to checks. A running node is
// asked through package client, as any user would. With none, the doctor looks at the port, the batch system and the
// set-up lines itself, so that it can tell why a node would not start or work.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/config"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts. With Warn the site works, or may well do.
const (
	OK   Verdict = "ok"
	Warn Verdict = "warn"
	Fail Verdict = "fail"
	Skip Verdict = "skip"
)

// Check is one finding. Its text may come from a peer or a batch system.
type Check struct {
	Name    string  `json:"name"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	// Fix is the way out of a warning or a failure.
	Fix string `json:"fix,omitempty"`
}

// Report is all the findings. OK is set if none is a failure.
type Report struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Options says what to examine.
type Options struct {
	Home string
	// Version is this program's, and InForce the settings that the home's last node started with, if they are known.
	Version string
	InForce *config.Config
	// Wait is how long the probe job may take. With zero there is none.
	Wait time.Duration
	// Waiting is called, once, if the probe does not end at once.
	Waiting func(job string)
}

// patience bounds each look, since what is broken often hangs.
const patience = 15 * time.Second

// Examine runs every check. If ctx ends meanwhile, it still clears its probe job away, and the report means nothing.
func Examine(ctx context.Context, o Options) Report {
	node := client.New(o.Home)
	defer node.Close()
	live, file := lookAtNode(ctx, node, o.Home), lookAtSettings(o.Home)
	if live.User != "" {
		// To another account the home is only a way in, with no settings and nothing to write.
		batch := batchOf(live)
		return report([]Check{
			settingsTopic.skip("these and the folders are for the node's own account to check"),
			judgeNode(live, o), judgeBatch(batch), probe(ctx, node, batch, o),
		})
	}
	settings, running, known := file.saved, live.err == nil, file.err == nil
	if !running {
		o.InForce = nil
	}
	checks := append([]Check{judgeSettings(file, o.InForce), judgeNode(live, o)}, judgePolicies(live.Faults)...)
	if o.InForce != nil {
		settings, known = *o.InForce, true
	}

	var (
		batch batchFacts
		last  []Check
	)
	switch {
	case running:
		batch = batchOf(live)
		checks = append(checks, judgePort(lookAtOpenPort(ctx, live, settings.Announce)))
		checks = append(checks, judgePeers(live.peers)...)
		checks = append(checks, judgeClocks(live.peers)...)
		last = []Check{judgeBatch(batch), probe(ctx, node, batch, o)}
	case known:
		batch = lookAtBatch(ctx, settings)
		// A node that is frozen, or on another host, may still have the port.
		if live.stopped() {
			checks = append(checks, judgePort(lookAtClosedPort(ctx, settings.Listen)))
		}
		last = slices.Concat([]Check{judgeBatch(batch)}, checkSetup(ctx, batch, settings.Setup),
			[]Check{probeTopic.skip("it needs a running node")})
	}

	checks = append(checks, judgeHome(lookAtFolder(ctx, o.Home)))
	if known && batch.lrm != submitOnly {
		proven := last[len(last)-1].Verdict == OK
		checks = append(checks, judgeWorkDir(lookAtFolder(ctx, settings.WorkDir), batch.cluster(), proven))
	}
	return report(slices.Concat(checks, judgeLimits(lookAtLimits(live)), last))
}

func report(checks []Check) Report {
	return Report{OK: !slices.ContainsFunc(checks, func(c Check) bool { return c.Verdict == Fail }), Checks: checks}
}

// topic is the name of a check.
type topic string

func (t topic) ok(format string, args ...any) Check   { return t.say(OK, format, args...) }
func (t topic) warn(format string, args ...any) Check { return t.say(Warn, format, args...) }
func (t topic) fail(format string, args ...any) Check { return t.say(Fail, format, args...) }
func (t topic) skip(why string) Check                 { return t.say(Skip, "%s", why) }

func (t topic) say(v Verdict, format string, args ...any) Check {
	return Check{Name: string(t), Verdict: v, Detail: fmt.Sprintf(format, args...)}
}

func (c Check) fix(format string, args ...any) Check {
	c.Fix = fmt.Sprintf(format, args...)
	return c
}

var errNoAnswer = errors.New("no answer came within " + patience.String())

// bounded gives up on a look, also on one that cannot be interrupted.
func bounded[T any](ctx context.Context, look func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errNoAnswer)
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	var o outcome
	done := make(chan outcome, 1)
	go func() {
		value, err := look(ctx)
		done <- outcome{value, err}
	}()
	select {
	case o = <-done:
	case <-ctx.Done():
		o.err = ctx.Err()
	}
	if o.err != nil && ctx.Err() != nil {
		o.err = context.Cause(ctx)
	}
	return o.value, o.err
}

func self(peers []api.Peer) api.Peer {
	if i := slices.IndexFunc(peers, func(p api.Peer) bool { return p.Self }); i >= 0 {
		return peers[i]
	}
	return api.Peer{}
}
