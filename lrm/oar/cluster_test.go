package oar

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/lrm"
	jobs "github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/drivertest"
)

func TestRealOAR(t *testing.T) {
	s := drivertest.OnCluster(t, clusters.OAR(t, clusters.GPUs(2)), New, Commands)
	s.Query = "oarnodes -l"
	drivertest.Run(t, s, drivertest.Checks{
		"pilot": shape("n2 8 physics 61\n", work.Shape{
			Size: jobs.Resources{CPUs: 3, MemMB: 100, GPUs: 1}, Time: 61 * time.Second,
			Place: work.Place{Partition: "default", Account: "physics", Constraint: "network_address=n2&besteffort"},
		}),
		"several hosts": shape("n1 4 n2 4 default 7200\n", work.Shape{Own: true, Size: jobs.Resources{CPUs: 8}, Nodes: 2, NTasks: 4}),
		"processes": shape("n1 4 default 7200\n", work.Shape{
			Own: true, Size: jobs.Resources{CPUs: 4}, NTasks: 2, Place: work.Place{Constraint: "network_address=n1"},
		}),
		"exclusive": shape("n2 16 default 7200\n", work.Shape{
			Own: true, Exclusive: true, Size: jobs.Resources{CPUs: 1}, Place: work.Place{Constraint: "network_address=n2"},
		}),
		"admission rules": admissionRules,
		"cause of an end": causeOfAnEnd,
	})
}

func shape(want string, shape work.Shape) func(drivertest.Site, *testing.T) {
	return func(s drivertest.Site, t *testing.T) {
		r := s.Request(t, `echo $(sort $OAR_NODEFILE | uniq -c | awk '{print $2, $1}') $OAR_PROJECT_NAME $OAR_JOB_WALLTIME_SECONDS`)
		r.Shape = shape
		drivertest.Equal(t, drivertest.Output(t, s.Driver, r), nil, want)
	}
}

func admissionRules(s drivertest.Site, t *testing.T) {
	r := s.Request(t, "true")
	r.Shape.Place.Partition = "admin"
	_, err := s.Driver.Submit(t.Context(), r)
	drivertest.WantRefusal(t, err, "Only member of the group admin")
}

func causeOfAnEnd(s drivertest.Site, t *testing.T) {
	r := s.Request(t, "true")
	if err := os.Chmod(r.Dir, 0); err != nil {
		t.Fatal(err)
	}
	drivertest.Submit(t, s.Driver, r)
	if reason := drivertest.Await(t, s.Driver, r.Tag, lrm.Ended).Reason; !strings.Contains(reason, "WORKING_DIRECTORY") {
		t.Errorf("the reason is %q", reason)
	}
}
