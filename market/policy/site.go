package policy

import (
	"maps"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// Site is a site as expressions see it: its report and, for a buyer, its bid.
type Site struct {
	Name, Owner  string
	Load         availability.Load
	Availability float64

	Price             money.Amount
	Slots             int
	StartIn, TaskTime time.Duration
}

// Job is a job as expressions see it.
type Job struct{ Step *job.Step }

// Buyer is who asks, as a seller's rules see it. Origin is the owner of the job, which a subcontractor is not.
type Buyer struct {
	Site, Owner, Origin, User string
	Partner                   bool
}

// ad describes the site. The operator's attributes cannot replace what Souk states.
func (s Site) ad(more map[string]classad.Value) *classad.Ad {
	l := s.Load
	values := map[string]classad.Value{
		"name": classad.String(s.Name), "lrm": classad.String(l.LRM), "cpus": classad.Int(l.CPUs), "free_cpus": classad.Int(l.FreeCPUs),
		"gpus": classad.Int(l.GPUs), "queued": classad.Int(l.Queued), "load": classad.Real(float64(l.CPUs-l.FreeCPUs) / float64(max(l.CPUs, 1))),
		"nodes": classad.Int(l.Traits.Nodes), "node_cpus": classad.Int(l.Traits.NodeCPUs), "memory": stated(l.Traits.NodeMemMB),
	}
	maps.Copy(values, more)
	// Attributes that cannot be read are undefined, as they would be if the site had none.
	attributes, _ := parseAd(l.Traits.Attributes)
	return attributes.With(classad.NewAd(values).Attrs()...)
}

func (s Site) offered() map[string]classad.Value {
	return map[string]classad.Value{
		"owner": classad.String(s.Owner), "availability": classad.Real(s.Availability), "price": inCredits(s.Price),
		"slots": classad.Int(s.Slots), "start_in": classad.Real(s.StartIn.Seconds()), "task_time": classad.Real(s.TaskTime.Seconds()),
	}
}

// remoteNode is the report under the names that InterS gave it.
func (s Site) remoteNode() map[string]classad.Value {
	t := s.Load.Traits
	return map[string]classad.Value{
		"REMOTE_NODE_NUMBER": stated(t.Nodes), "REMOTE_NODE_NUMOFCORE": stated(t.NodeCPUs), "REMOTE_NODE_MEMINFO": stated(t.NodeMemMB),
		"REMOTE_NODE_CPUINFO": classad.Env{My: s.ad(nil)}.Attr("cpu_mhz"),
	}
}

// stated is undefined for zero, which means that nobody said.
func stated(n int) classad.Value {
	if n == 0 {
		return classad.Value{}
	}
	return classad.Int(n)
}

func (j Job) values() map[string]classad.Value {
	if j.Step == nil {
		return map[string]classad.Value{}
	}
	need, command := j.Step.Need, ""
	if j.Step.Script != nil {
		command = j.Step.Script.Name
	} else if len(j.Step.Command) > 0 {
		command = j.Step.Command[0]
	}
	return map[string]classad.Value{
		"command": classad.String(command), "tasks": classad.Int(j.Step.Tasks()), "request_cpus": classad.Int(need.CPUs),
		"request_gpus": classad.Int(need.GPUs), "request_memory": classad.Int(need.MemMB), "request_time": stated(int(j.Step.Time)),
		"best_effort": classad.Bool(j.Step.Batch.BestEffort),
	}
}
