package doctor

import (
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

func judgePeers(peers []api.Peer) []Check {
	var checks []Check
	for _, p := range peers {
		if !p.Self {
			checks = append(checks, judgePeer(p))
		}
	}
	if checks == nil {
		return []Check{topic("peers").ok("none; 'souk invite' adds one")}
	}
	return checks
}

const alive = "alive"

func judgePeer(p api.Peer) Check {
	const reach = "run 'souk doctor' at %s; if its node is up, one of the two sites must reach the other's port, or both a third's. " +
		"If it is gone for good, run 'souk revoke %[1]s'"
	t := topic("peer " + p.Name)
	switch {
	case p.State == "suspect":
		return t.warn("it has stopped answering").fix(reach, p.Name)
	case p.State != alive && p.LRM == submitOnly:
		return t.warn("it cannot be reached, but only submits jobs").fix(reach, p.Name)
	case p.State != alive:
		return t.fail("it cannot be reached").fix(reach, p.Name)
	case p.ReportAge == nil:
		return t.warn("it is reachable, but no report has come from it yet").fix("try again in a few seconds")
	case p.Trouble != "":
		return t.warn("it is reachable, but takes no work: %s", p.Trouble).fix("run 'souk doctor' at %s", p.Name)
	}
	return t.ok("reachable")
}

// agreeWithin is far more than a report takes to arrive.
const agreeWithin = 30 * time.Second

// judgeClocks takes the time that most sites agree on to be right. Scheduling does not depend on clocks, so a wrong one
// is only a warning.
func judgeClocks(peers []api.Peer) []Check {
	const mend = "have the clock set by NTP; jobs run regardless, but invitations may expire early, and times shown are off"
	peers = slices.DeleteFunc(slices.Clone(peers), func(p api.Peer) bool { return !p.Self && (p.State != alive || p.ReportAge == nil) })
	if len(peers) < 2 {
		return nil
	}
	right, decided := commonTime(peers)
	var checks []Check
	for _, p := range peers {
		switch t, ahead := topic("clock "+p.Name), (p.ClockAhead - right.ClockAhead).Duration(); {
		case agree(p, right):
		case decided:
			checks = append(checks, t.warn("the clock of %s is %s that of most sites", p.Name, lead(ahead)).fix("at %s, "+mend, p.Name))
		default:
			checks = append(checks, t.warn("the clock of %s is %s that of %s, and no majority tells which is right", p.Name, lead(ahead), right.Name).
				fix("run 'date -u' at both; where it is wrong, "+mend))
		}
	}
	if checks == nil {
		return []Check{topic("clocks").ok("%d sites agree within %s", len(peers), job.FormatTime(agreeWithin))}
	}
	return checks
}

// commonTime returns a site with which most others agree, this one if it can. It is not decided if as many agree on
// another time.
func commonTime(peers []api.Peer) (best api.Peer, decided bool) {
	votes := make([]int, len(peers))
	for i, p := range peers {
		for _, other := range peers {
			if agree(p, other) {
				votes[i]++
			}
		}
	}
	most := slices.Max(votes)
	var leaders []api.Peer
	for i, p := range peers {
		if votes[i] == most {
			leaders = append(leaders, p)
		}
	}
	if best = self(leaders); !best.Self {
		best = leaders[0]
	}
	return best, !slices.ContainsFunc(leaders, func(p api.Peer) bool { return !agree(p, best) })
}

func agree(a, b api.Peer) bool { return (a.ClockAhead - b.ClockAhead).Duration().Abs() <= agreeWithin }

func lead(ahead time.Duration) string {
	by := job.FormatTime(ahead.Abs().Round(time.Second))
	if ahead < 0 {
		return by + " behind"
	}
	return by + " ahead of"
}
