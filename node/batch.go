package node

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/detect"
	"github.com/souk/souk/lrm/fleet"
	"github.com/souk/souk/lrm/guest"
	"github.com/souk/souk/lrm/local"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/site"
	"github.com/souk/souk/negotiation/subcontract"
	"github.com/souk/souk/node/config"
	"github.com/souk/souk/node/engine"
)

// batchSystem is what runs a site's tasks.
type batchSystem struct {
	guest.System
	// driver is nil for a site that only submits.
	driver lrm.Driver
	// private is set for a machine that nobody asked to open to other sites.
	private bool
}

func openBatchSystem(c config.Config) (b batchSystem, err error) {
	if b.Name = c.LRM; b.Name == "auto" {
		name, found := detect.Find()
		b.Name, b.private = cmp.Or(name, queue.Local), !found
	}
	b.Options = lrm.Options{Args: c.SubmitArgs, ParallelEnv: c.ParallelEnv}
	if b.Name == queue.Local {
		has := local.Machine()
		b.Size = job.Resources{CPUs: cmp.Or(c.CPUs, has.CPUs), MemMB: cmp.Or(c.MemMB, has.MemMB), GPUs: cmp.Or(c.GPUs, has.GPUs)}
	}
	if b.Name != queue.None {
		b.driver, err = b.Driver(c.WorkDir)
	}
	return b, err
}

// terms is the site's settings as its machine takes them.
func (b batchSystem) terms(name string, c config.Config) site.Config {
	rules := queue.Rules{
		Site: name, LRM: b.Name, CPUs: c.CPUs, Partitions: c.Partitions, Account: c.Account, QOS: c.QOS,
		DefaultTime: c.DefaultTime, DefaultMemMB: c.DefaultMemMB, Attributes: c.Attributes, Queues: c.Queues,
		MaxQueued: c.Pilots.MaxQueued, MaxPilots: c.Pilots.Max, PilotCPUs: c.Pilots.MaxCPUs, PilotTime: c.Pilots.MaxTime,
	}
	return site.Config{
		Config:      seller.Config{Price: c.Price, GPUPrice: c.GPUPrice, Private: b.private, Rules: rules, Booking: b.booking(c)},
		Subcontract: subcontract.Config{On: c.Subcontract && !b.private, Margin: c.Margin}, Users: usersOf(c), LostAfter: c.LostAfter,
		Whereabouts: fmt.Sprintf("lrm: %s, work_dir: %q and guest_dir: %q", b.Name, c.WorkDir, c.GuestDir),
	}
}

func (n *node) openFleet(home, site string) (err error) {
	if n.batch.driver == nil {
		return nil
	}
	c := n.settings
	own := fleet.Config{
		Driver: n.batch.driver, Local: n.batch.Name == queue.Local, WorkDir: c.WorkDir, Site: site, Epoch: n.records.Epoch(),
		Setup: c.Setup, Poll: c.Poll, Idle: c.Pilots.Idle, NoMemory: !c.RequestMem, Blobs: n.blobs, Log: n.log,
		Notify: func(news seller.News) {
			n.engine.Post(func(t engine.Turn) { t.Seller.Hear(t.Now, news) })
		},
	}
	n.fleet, err = guest.New(guest.Config{Config: own, System: n.batch.System, Home: home, Dir: c.GuestDir, Room: n.records.Room})
	return err
}

// observe keeps the seller's view of the batch system fresh, and calls observed after each look. Bids come from that
// view alone, so the number of queries depends on nothing but time.
func (n *node) observe(ctx context.Context, observed func()) {
	defer observed()
	for failing := false; n.batch.driver != nil; {
		began := time.Now()
		snapshot, err := n.batch.driver.Snapshot(ctx)
		if ctx.Err() != nil {
			return
		}
		pause := n.settings.Poll
		if err == nil {
			n.engine.Post(func(t engine.Turn) { t.Observe(t.Now, snapshot) })
			// A large or overloaded controller spends at most a twentieth of its time on this node.
			pause = max(pause, min(20*time.Since(began), time.Minute))
		} else {
			n.engine.Post(func(t engine.Turn) { t.Outage(t.Now, err.Error()) })
			if !failing {
				n.log.Warn("the batch system does not answer", "error", err)
			}
		}
		failing = err != nil
		if observed(); n.batch.Name == queue.Local && !failing {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
