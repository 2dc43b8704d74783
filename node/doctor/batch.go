package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/detect"
	"github.com/souk/souk/lrm/login"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/node/config"
)

const (
	batchTopic topic = "batch system"

	submitOnly = queue.None
)

// batchFacts is the site's batch system, as the node or the doctor itself sees it.
type batchFacts struct {
	lrm string
	// outage is why it cannot be asked, and refusal why it would not take a job of one core.
	outage, refusal string
	// wanted is the partitions of the settings, and offered those that there are. Only the doctor's own look sets them.
	wanted, offered []string
}

func (b batchFacts) cluster() bool { return b.lrm != queue.Local && b.lrm != submitOnly }

// isOutage tells the trouble that a node has with its batch system from any other.
func isOutage(trouble string) bool { return strings.Contains(trouble, " cannot be used: ") }

func batchOf(n nodeFacts) batchFacts {
	b := batchFacts{lrm: n.LRM}
	if trouble := self(n.peers).Trouble; isOutage(trouble) {
		b.outage = trouble
	}
	return b
}

// lookAtBatch asks the batch system what a node would, and queues nothing.
func lookAtBatch(ctx context.Context, c config.Config) batchFacts {
	b := batchFacts{lrm: c.LRM}
	if b.lrm == "auto" {
		name, _ := detect.Find()
		b.lrm = cmp.Or(name, queue.Local)
	}
	if !b.cluster() {
		return b
	}
	var snapshot availability.Snapshot
	driver, err := detect.New(b.lrm, lrm.Options{Args: c.SubmitArgs, ParallelEnv: c.ParallelEnv})
	if err == nil {
		snapshot, err = bounded(ctx, driver.Snapshot)
	}
	if err != nil {
		b.outage = err.Error()
		return b
	}
	b.wanted = c.Partitions
	for _, p := range snapshot.Partitions {
		b.offered = append(b.offered, p.Name)
	}
	if previewer, ok := driver.(lrm.Previewer); ok {
		_, err := bounded(ctx, func(ctx context.Context) (time.Duration, error) {
			return previewer.Preview(ctx, lrm.Request{Shape: smallest(c)})
		})
		if errors.Is(err, lrm.ErrRefused) {
			b.refusal = err.Error()
		}
	}
	return b
}

// smallest is the allocation that a node would ask for to run the probe.
func smallest(c config.Config) work.Shape {
	s := work.Shape{Time: probeLimit, Place: work.Place{Account: c.Account, QOS: c.QOS}}
	s.Size.CPUs = 1
	if c.RequestMem {
		s.Size.MemMB = c.DefaultMemMB
	}
	if len(c.Partitions) > 0 {
		s.Place.Partition = c.Partitions[0]
	}
	return s
}

func judgeBatch(b batchFacts) Check {
	missing := slices.DeleteFunc(slices.Clone(b.wanted), func(name string) bool { return slices.Contains(b.offered, name) })
	switch {
	case b.lrm == submitOnly:
		return batchTopic.ok("none; this site only submits")
	case b.outage != "":
		return batchTopic.fail("%s", b.outage).
			fix("see whether the commands of %s work in this shell; if its controller is down, a node carries on when that is back", b.lrm)
	case !b.cluster():
		return batchTopic.ok("none; tasks run on this machine")
	case len(missing) > 0:
		return batchTopic.fail("%s has no partition %s", b.lrm, strings.Join(missing, " or ")).
			fix("choose partitions in souk.yaml among: %s", strings.Join(b.offered, ", "))
	case b.refusal != "":
		return batchTopic.fail("%s", b.refusal).fix("%s", remedy(b.refusal))
	}
	return batchTopic.ok("%s answers", b.lrm)
}

// checkSetup tries the set-up lines on this host, for want of a probe.
func checkSetup(ctx context.Context, b batchFacts, lines []string) []Check {
	if len(lines) == 0 || b.lrm == submitOnly {
		return nil
	}
	_, err := login.Evaluate(ctx, login.Account(), lines)
	return []Check{judgeSetup(err, b.cluster())}
}

func judgeSetup(err error, cluster bool) Check {
	const t topic = "setup"
	switch {
	case err == nil:
		return t.ok("the set-up lines work on this host")
	case cluster:
		return t.warn("on this host, %v", err).fix("unless it works on compute nodes, %s", remedy(err.Error()))
	}
	return t.fail("%v", err).fix("%s", remedy(err.Error()))
}
