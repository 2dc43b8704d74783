package gridengine

import (
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm/command"
	jobs "github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/drivertest"
)

// busySite has what the test cluster lacks: a banner, hosts in trouble, an array, and text that XML forbids.
const busySite = `Welcome!
<?xml version='1.0'?><job_info><queue_info>
<Queue-List><name>all.q@a</name><qtype>BIP</qtype><slots_used>2</slots_used><slots_total>8</slots_total>
 <resource name="slots" type="qc">6</resource><resource name="h_rt" type="qf">2:00:00:00</resource>
 <resource name="gpu" type="hc">1</resource><resource name="mem_total" type="hl">1.5G</resource>
 <job_list><JB_name>a&b` + "\x1b\xff" + `</JB_name><state>r</state><JAT_start_time>2030-01-01T00:00:00.250</JAT_start_time>
  <slots>2</slots><hard_request name="gpu">1</hard_request></job_list></Queue-List>
<Queue-List><name>all.q@b</name><qtype>BIP</qtype><slots_total>8</slots_total><state>au</state>
 <resource name="h_rt" type="qf">01:00:00</resource></Queue-List>
<Queue-List><name>all.q@c</name><qtype>BIP</qtype><slots_total>8</slots_total><state>a</state>
 <resource name="slots" type="qc">8</resource><resource name="h_rt" type="qf">01:00:00</resource></Queue-List>
<Queue-List><name>login.q@a</name><qtype>I</qtype><slots_used>1</slots_used><slots_total>8</slots_total></Queue-List>
</queue_info><job_info>
<job_list><JB_name>array</JB_name><state>qw</state><slots>1</slots><tasks>1-3:2</tasks><hard_req_queue>all*@a</hard_req_queue></job_list>
<job_list><JB_name>held</JB_name><state>hqw</state><slots>1</slots></job_list>
<job_list><JB_name>elsewhere</JB_name><state>qw</state><slots>1</slots><hard_req_queue>login.q</hard_req_queue></job_list>
</job_info></job_info>`

var (
	busyView = view{gpu: resource{name: "gpu", booked: "JOB"}, now: time.Date(2030, 1, 1, 1, 0, 0, 250e6, time.UTC)}
	usable   = []string{"all.q@a", "all.q@b", "all.q@c", "login.q@a"}
)

func TestSnapshot(t *testing.T) {
	list, err := read[listing]("qstat", busySite)
	drivertest.Equal(t, busyView.snapshot(list, usable).Partitions, err, []availability.Partition{{
		Name: "all.q", Default: true, MaxTime: 48 * time.Hour, DefaultTime: 48 * time.Hour,
		Hosts: []availability.Host{
			{Name: "a", CPUs: 8, FreeCPUs: 5, MemMB: 1536, GPUs: 2, FreeGPUs: 1}, {Name: "c", CPUs: 8}, {Name: "b", CPUs: 8, Down: true},
		},
		Running: []availability.Booking{{Name: "a&b \ufffd", CPUs: 2, GPUs: 1, Time: 47 * time.Hour}},
		Waiting: []availability.Booking{{Name: "array", CPUs: 1}, {Name: "array", CPUs: 1}},
	}})
	for _, text := range []string{"", busySite[:600], "<?xml version='1.0'?><comunication_error/>"} {
		_, err := read[listing]("qstat", text)
		drivertest.WantUnknown(t, err)
	}
}

func TestChoiceOfParallelEnvironment(t *testing.T) {
	all := []environment{
		{"smp", "$pe_slots", []string{"all.q"}}, {"by8", "8", []string{"all.q", "mpi.q"}}, {"fill", "$fill_up", []string{"mpi.q"}},
	}
	for _, c := range []struct {
		cpus, tasks, nodes int
		queue, want        string
	}{
		{8, 0, 0, "", "smp"}, {8, 0, 0, "mpi.q", "by8"}, {4, 0, 0, "mpi.q", ""},
		{16, 0, 2, "", "by8"}, {12, 0, 2, "", ""},
		{16, 16, 0, "", "fill"}, {16, 4, 0, "", "by8"}, {6, 2, 0, "", "smp"},
	} {
		l := command.Spread(work.Shape{Size: jobs.Resources{CPUs: c.cpus}, NTasks: c.tasks, Nodes: c.nodes})
		if got, err := choose(all, l, c.queue); got != c.want || (err == nil) != (got != "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	drivertest.Equal(t, readOffers("qname a\npe_list  smp,[@big=smp \\\n   mpi]\nqname b\npe_list NONE\n"), nil,
		map[string][]string{"smp": {"a", "a"}, "mpi": {"a"}})
}

func TestRequestsFollowTheSitesResources(t *testing.T) {
	const complexes = "h_rt h_rt TIME <= YES NO 0:0:0 0\nmem_free mf MEMORY <= YES NO 0 0\n"
	s := work.Shape{Size: jobs.Resources{CPUs: 4, MemMB: 400, GPUs: 1}}
	for lines, want := range map[string][]string{
		"gpu g INT <= YES JOB 0 0":                                      {"mem_free=400M", "gpu=1"},
		"ngpus g INT <= FORCED YES 0 0\nmem m MEMORY <= YES YES 1G 0":   {"mem=100M", "ngpus=0.25"},
		"gpu g RSMAP <= YES HOST 0 0\nh_vmem hv MEMORY <= YES YES 1G 0": {"h_vmem=512M", "gpu=1"},
	} {
		rs, _ := readResources(complexes + lines)
		got, err := rs.wants(s, command.Spread(s), false)
		drivertest.Equal(t, got, err, want)
		for _, constraint := range []string{"g=8", "h_rt=999999"} {
			_, err = rs.wants(work.Shape{Place: work.Place{Constraint: constraint}}, command.Spread(s), false)
			drivertest.WantRefusal(t, err, "cannot be a constraint")
		}
	}
	rs, _ := readResources(complexes)
	_, err := rs.wants(s, command.Spread(s), false)
	drivertest.WantRefusal(t, err, "GPUs")
}

func FuzzOutput(f *testing.F) {
	f.Add(busySite)
	f.Add("qname a\npe_list smp,[@big=mpi]\ngpu g INT <= YES JOB 0 0\n")
	f.Fuzz(func(t *testing.T, out string) {
		list, _ := read[listing]("qstat", out)
		rs, _ := readResources(out)
		drivertest.Sound(t, view{gpu: rs.gpu(), now: busyView.now}.snapshot(list, usable))
		drivertest.Sound(t, busyView.snapshot(list, usable))
		for name := range readOffers(out) {
			if name[0] == '-' {
				t.Errorf("%q would be an option of qconf", name)
			}
		}
	})
}
