package condor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	jobs "github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/drivertest"
)

// offline returns commands that are HTCondor's own tools, reading the given ads in place of a pool. condor_submit
// replaces the jobs with the ad that it would have queued.
func offline(t *testing.T, slotAds, jobAds string) (drivertest.Canned, string) {
	tools, dir := clusters.CondorTools(t), t.TempDir()
	writeAds(t, filepath.Join(dir, "slots"), slotAds)
	writeAds(t, filepath.Join(dir, "jobs"), jobAds)
	tool := func(name, option, file string) string {
		return fmt.Sprintf(`CONDOR_CONFIG=ONLY_ENV exec %s/%s %s %s/%s "$@" <"$0.input"`, tools, name, option, dir, file)
	}
	return drivertest.Can(t, map[string]string{
		"condor_submit": tool("condor_submit", "-dry-run", "jobs"),
		"condor_q":      tool("condor_q", "-jobads", "jobs"),
		"condor_status": tool("condor_status", "-ads", "slots"),
		"condor_rm":     drivertest.Fail(1, "Couldn't find/remove all jobs matching constraint"),
	}), filepath.Join(dir, "jobs")
}

func writeAds(t *testing.T, path, ads string) {
	drivertest.Equal(t, os.WriteFile(path, []byte(strings.ReplaceAll(ads, "; ", "\n")+"\n"), 0o600), nil, nil)
}

func TestRealSubmitReadsTheDescription(t *testing.T) {
	c, ad := offline(t, "", "")
	d, r := New(c.Options()), c.Request()
	r.Dir = filepath.Join(r.Dir, `thèse "$(HOME)" #1`)
	drivertest.Equal(t, os.Mkdir(r.Dir, 0o700), nil, nil)
	r.Command = []string{"/bin/echo", "it's $(text)"}
	r.Shape = work.Shape{
		Size: jobs.Resources{CPUs: 3, MemMB: 500, GPUs: 2}, GPUType: "A100", Time: time.Minute,
		Place: work.Place{Partition: pool, Account: "physics", Constraint: "HasAVX&Site=north&Rack=4"},
	}
	id, err := d.Submit(t.Context(), r)
	drivertest.Equal(t, id, err, "1.0")
	queued, err := os.ReadFile(ad)
	drivertest.Equal(t, err, nil, nil)

	// holds asks HTCondor whether an expression is true of the job, once it has further attributes.
	holds := func(expression, attributes string) bool {
		writeAds(t, ad, strings.TrimSpace(string(queued))+"; "+attributes)
		found, err := ask[job](t.Context(), d, "condor_q", "ClusterId", "-constraint", expression)
		drivertest.Equal(t, err, nil, nil)
		return len(found) == 1
	}
	for _, e := range []struct {
		expression, attributes string
		want                   bool
	}{
		{`JobBatchName == "souk-1-1" && AcctGroup == "physics" && ShouldTransferFiles == "NO"`, "", true},
		{`RequestCpus == 3 && RequestMemory == 500 && RequestGPUs == 2 && Environment == ""`, "", true},
		{fmt.Sprintf(`Iwd == %q && Cmd == "/bin/sh" && Args == "job.sh"`, r.Dir), "", true},
		{"RequireGPUs", `DeviceName = "NVIDIA A100-SXM4-40GB"`, true},
		{"RequireGPUs", `DeviceName = "NVIDIA RTX A1000"`, false},
		{"PeriodicRemove", "", false},
		{"PeriodicRemove", "NumJobStarts = 1", true},
		{"PeriodicRemove", "JobStatus = 2", false},
		{"PeriodicRemove", "JobStatus = 2; NumJobStarts = 1; JobCurrentStartExecutingDate = time() - 50", false},
		{"PeriodicRemove", "JobStatus = 2; NumJobStarts = 1; JobCurrentStartExecutingDate = time() - 70", true},
	} {
		if holds(e.expression, e.attributes) != e.want {
			t.Errorf("%s is not %v with %q", e.expression, e.want, e.attributes)
		}
	}
	for _, term := range []string{`TARGET.HasAVX == true && TARGET.Site == "north" && TARGET.Rack == 4`, "TARGET.FileSystemDomain == MY."} {
		if !strings.Contains(string(queued), term) {
			t.Errorf("the requirements lack %s:\n%s", term, queued)
		}
	}

	script := exec.Command("/bin/sh", command.ScriptFile)
	script.Dir = r.Dir
	err = script.Run()
	drivertest.Equal(t, drivertest.Log(r), err, "it's $(text)\n")

	o := c.Options()
	o.Args = []string{"-append", "request_disk = ("}
	_, err = New(o).Submit(t.Context(), r)
	drivertest.WantRefusal(t, err, "Parse error")
}

const (
	slotAds = `MyType = "Machine"; Name = "slot1@a"; State = "Unclaimed"; PartitionableSlot = true; Cpus = 12; TotalSlotCpus = 16; ` +
		`TotalSlotMemory = 64000; GPUs = 1; TotalSlotGPUs = 2; GPUs_DeviceName = "NVIDIA A100-SXM4-40GB"

MyType = "Machine"; Name = "slot1_1@a"; State = "Claimed"; DynamicSlot = true; Cpus = 4

MyType = "Machine"; Name = "slot1@b"; State = "Claimed"; Cpus = 1

MyType = "Machine"; Name = "slot1@c"; State = "Owner"; Cpus = 8
`
	jobAds = `ClusterId = 7; ProcId = 0; Owner = "alice"; JobBatchName = "souk-1-1"; JobStatus = 2; RemoteHost = "slot1_1@a"; ` +
		`RequestCpus = 4; RequestGPUs = 1; MaxRuntime = 60; JobCurrentStartDate = 1000

ClusterId = 8; ProcId = 0; Owner = "alice"; JobBatchName = "souk-1-2"; JobStatus = 5; HoldReason = "Cannot access initial working directory"

ClusterId = 9; ProcId = 0; Owner = "bob"; JobBatchName = "souk-1-3"; JobStatus = 1; RequestCpus = TARGET.Cpus / 2; MaxRuntime = 600

ClusterId = 10; ProcId = 0; Owner = "bob"; JobStatus = 1; JobUniverse = 7
`
)

func TestRealQueriesOnMadeUpAds(t *testing.T) {
	c, _ := offline(t, slotAds, jobAds)
	d := New(c.Options())
	snap, err := d.Snapshot(t.Context())
	drivertest.Equal(t, snap.Partitions, err, []availability.Partition{{
		Name: pool, Default: true,
		Hosts: []availability.Host{
			{Name: "slot1@a", CPUs: 16, FreeCPUs: 12, MemMB: 64000, GPUs: 2, FreeGPUs: 1, GPUType: "A100"},
			{Name: "slot1@b", CPUs: 1},
			{Name: "slot1@c", CPUs: 8, Down: true},
		},
		Running: []availability.Booking{{Name: "souk-1-1", CPUs: 4, GPUs: 1, Time: time.Second}},
		Waiting: []availability.Booking{{Name: "souk-1-3", CPUs: 1, Time: 10 * time.Minute}},
	}})

	listed, err := d.List(t.Context(), []work.Tag{"souk-1-1", "souk-1-2", "souk-1-3"})
	drivertest.Equal(t, listed, err, []lrm.Job{
		{Tag: "souk-1-1", ID: "7.0", State: lrm.Running},
		{Tag: "souk-1-2", ID: "8.0", State: lrm.Stuck, Reason: "Cannot access initial working directory"},
	})

	// Here condor_rm always fails, which matters only if its constraint picks a job.
	drivertest.WantUnknown(t, d.Cancel(t.Context(), "souk-1-1"))
	for _, tag := range []work.Tag{"souk-1-3", "SOUK-1-1", "souk-1"} {
		drivertest.Equal(t, d.Cancel(t.Context(), tag), nil, nil)
	}
}

func TestWhatCannotBeAskedIsRefused(t *testing.T) {
	c := drivertest.Can(t, map[string]string{"condor_submit": "echo 1.0 - 1.0"})
	for words, change := range map[string]func(*work.Shape){
		"one machine":    func(s *work.Shape) { s.Own, s.Nodes = true, 2 },
		"whole machine":  func(s *work.Shape) { s.Own, s.Exclusive = true, true },
		"no partition":   func(s *work.Shape) { s.Place.Partition = "short" },
		"not a name":     func(s *work.Shape) { s.Place.Account = "$ENV(HOME)" },
		"NAME=VALUE":     func(s *work.Shape) { s.Place.Constraint = "a || true" },
		"sets or forbid": func(s *work.Shape) { s.Place.Constraint = "FileSystemDomain=far" },
	} {
		r := c.Request()
		change(&r.Shape)
		_, err := New(c.Options()).Submit(t.Context(), r)
		drivertest.WantRefusal(t, err, words)
	}
}

func TestALostScheddIsNoRefusal(t *testing.T) {
	for _, words := range []string{
		"ERROR: Failed to connect to local queue manager",
		"ERROR: Failed to commit job submission into the queue.",
	} {
		c := drivertest.Can(t, map[string]string{"condor_submit": drivertest.Fail(1, words)})
		_, err := New(c.Options()).Submit(t.Context(), c.Request())
		drivertest.WantUnknown(t, err)
	}
}

func FuzzSnapshot(f *testing.F) {
	f.Add(`[{"Name": "slot1@a", "State": "Unclaimed", "Cpus": 2, "TotalSlotCpus": 4.0, "GPUs": null}]`,
		`[{"JobStatus": 2, "RemoteHost": "slot1_2@a", "MaxRuntime": 60}, {"JobStatus": 1, "RequestCpus": "\/Expr(2 * 2)\/"}]`)
	f.Fuzz(func(t *testing.T, slotText, jobText string) {
		slots, _ := command.ReadJSON[[]slot]("condor_status", slotText)
		queue, _ := command.ReadJSON[[]job]("condor_q", jobText)
		drivertest.Sound(t, snapshot(slots, queue, time.Unix(2000, 0)))
	})
}
