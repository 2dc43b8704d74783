package gridengine

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/lrm"
	jobs "github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/drivertest"
)

// configure adds what sites commonly have: a short queue, one for staff, a project, booked memory, exclusive hosts and
// a parallel environment with four slots on each host.
const configure = `set -e
qconf -sp smp | sed 's/^pe_name.*/pe_name four/; s/^allocation_rule.*/allocation_rule 4/' >f; qconf -Ap f
qconf -aattr queue pe_list four all.q
qconf -au researcher arusers; qconf -au root staff
qconf -sq all.q | sed 's/^qname.*/qname short.q/; s/^h_rt.*/h_rt 0:10:0/; s/^hostlist.*/hostlist n2/' >f; qconf -Aq f
qconf -sq all.q | sed 's/^qname.*/qname staff.q/; s/^user_lists.*/user_lists staff/' >f; qconf -Aq f
printf '%s\n' 'name physics' 'oticket 0' 'fshare 0' 'acl NONE' 'xacl NONE' >f; qconf -Aprj f
{ qconf -sc | grep -v ^h_vmem; echo 'h_vmem h_vmem MEMORY <= YES YES 2G 0'; echo 'exclusive excl BOOL EXCL YES YES 0 0'; } >f
qconf -Mc f
for h in localhost n2; do qconf -aattr exechost complex_values slots=16,h_vmem=64G,exclusive=true $h; done`

func TestRealGridEngine(t *testing.T) {
	c := clusters.GridEngine(t, clusters.Nodes(2), clusters.Cores(16), clusters.GPUs(2))
	c.Run(t, "sh", "-c", configure)
	s := drivertest.OnCluster(t, c, New, append([]string{"qrsub", "qrstat", "qrdel"}, Commands...))
	s.Query = "qstat -f"
	drivertest.Run(t, s, drivertest.Checks{
		"pilot":               pilot,
		"several hosts":       severalHosts,
		"exclusive":           exclusive,
		"queues":              queues,
		"stuck":               inErrorState,
		"plain users' limits": strangerCannotReserve,
	})
}

func pilot(s drivertest.Site, t *testing.T) {
	r := s.Request(t, `echo $NSLOTS $PE $QUEUE $(ulimit -v) $(qstat -j $JOB_ID | sed -n 's/^\(hard resource_list\|project\)://p' | tr , '\n' | sort)`)
	r.Shape = work.Shape{
		Size: jobs.Resources{CPUs: 3, MemMB: 3000, GPUs: 1}, GPUType: "fake", Time: time.Minute,
		Place: work.Place{Partition: "short.q", Account: "physics", Constraint: "hostname=n2"},
	}
	words := strings.Fields(drivertest.Output(t, s.Driver, r))
	drivertest.Equal(t, slices.Sorted(slices.Values(words)), nil,
		strings.Fields("3 3072000 gpu=0.333333 gpu_type=fake h_rt=60 h_vmem=1000M hostname=n2 physics short.q smp"))
}

func severalHosts(s drivertest.Site, t *testing.T) {
	for want, shape := range map[string]work.Shape{
		"four 8 localhost 4 n2 4\n": {Own: true, Size: jobs.Resources{CPUs: 8, GPUs: 2}, Nodes: 2, NTasks: 4},
		"mpi 2 ":                    {Own: true, Size: jobs.Resources{CPUs: 2}, NTasks: 2},
	} {
		r := s.Request(t, `echo $PE $NSLOTS $(cut -d' ' -f1,2 $PE_HOSTFILE | sort)`)
		r.Shape = shape
		r.Shape.Place.Partition = "all.q"
		if got := drivertest.Output(t, s.Driver, r); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	r := s.Request(t, "true")
	r.Shape = work.Shape{Own: true, Size: jobs.Resources{CPUs: 6}, Nodes: 2}
	_, err := s.Driver.Submit(t.Context(), r)
	drivertest.WantRefusal(t, err, "3 slots on each host")
}

func exclusive(s drivertest.Site, t *testing.T) {
	r := s.Request(t, `qstat -u '*' -s r -q "*@$HOSTNAME" | grep -c @`)
	r.Shape.Own, r.Shape.Exclusive = true, true
	drivertest.Equal(t, drivertest.Output(t, s.Driver, r), nil, "1\n")
}

func queues(s drivertest.Site, t *testing.T) {
	snap, err := s.Driver.Snapshot(t.Context())
	var got []string
	for _, p := range snap.Partitions {
		got = append(got, fmt.Sprintln(p.Name, p.Default, p.MaxTime, len(p.Hosts), p.Hosts[0].CPUs))
	}
	drivertest.Equal(t, got, err, []string{"any true 0s 2 16\n", "all.q false 0s 2 16\n", "short.q false 10m0s 1 16\n"})
}

func inErrorState(s drivertest.Site, t *testing.T) {
	r := s.Request(t, "true")
	r.Dir = filepath.Join(r.Dir, "missing")
	drivertest.Submit(t, s.Driver, r)
	if reason := drivertest.Await(t, s.Driver, r.Tag, lrm.Stuck).Reason; !strings.Contains(reason, r.Dir) {
		t.Errorf("the reason is %q", reason)
	}
}

func strangerCannotReserve(s drivertest.Site, t *testing.T) {
	_, err := s.Stranger.(lrm.Reserver).Reserve(t.Context(), lrm.Reservation{Tag: drivertest.Tag(), Length: time.Minute, CPUs: 1})
	drivertest.WantRefusal(t, err, "arusers")
}
