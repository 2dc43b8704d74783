package pbs

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/drivertest"
)

func (s sample) start(t *testing.T, changes map[string]string) (*Driver, drivertest.Canned) {
	commands := s.commands()
	maps.Copy(commands, changes)
	c := drivertest.Can(t, commands)
	return New(c.Options()), c
}

func TestSnapshotOfPro(t *testing.T) {
	d, _ := pro.start(t, nil)
	snap, err := d.Snapshot(t.Context())
	drivertest.Equal(t, snap.Partitions, err, []availability.Partition{{
		Name: "route", Default: true, MaxTime: 4 * time.Hour, DefaultTime: 4 * time.Hour,
		Hosts:   []availability.Host{{Name: "c1", CPUs: 16, FreeCPUs: 8, MemMB: 65536}, {Name: "c2", CPUs: 16, Down: true}},
		Running: []availability.Booking{{Name: "souk-1-1", CPUs: 8, Time: 45 * time.Minute}},
		Waiting: []availability.Booking{{Name: "next", CPUs: 16, Time: 2 * time.Hour}},
	}, {
		Name: "gpu", Closed: true, MaxTime: 96 * time.Hour, DefaultTime: time.Hour,
		Hosts:   []availability.Host{{Name: "g1", CPUs: 32, FreeCPUs: 30, GPUs: 4, FreeGPUs: 3, GPUType: "A100"}},
		Running: []availability.Booking{{Name: "sweep", CPUs: 2, GPUs: 1}},
	}})
}

func TestSnapshotOfTorque(t *testing.T) {
	d, _ := torque.start(t, nil)
	snap, err := d.Snapshot(t.Context())
	drivertest.Equal(t, snap.Partitions, err, []availability.Partition{{
		Name: "batch", Default: true, MaxTime: 48 * time.Hour, DefaultTime: 48 * time.Hour,
		Hosts:   []availability.Host{{Name: "t-1", CPUs: 16, FreeCPUs: 10, MemMB: 65536, GPUs: 2, FreeGPUs: 1}},
		Running: []availability.Booking{{Name: "souk-1-1", CPUs: 5, GPUs: 1}},
		Waiting: []availability.Booking{{Name: "wide", CPUs: 18, Time: 30 * time.Minute}},
	}})
}

func TestSubmit(t *testing.T) {
	pilot := work.Shape{
		Size: job.Resources{CPUs: 4, MemMB: 800, GPUs: 1}, Time: 30 * time.Hour,
		Place: work.Place{Partition: "gpu", Account: "physics", Constraint: "ib"},
	}
	own := work.Shape{Own: true, Size: job.Resources{CPUs: 16, MemMB: 800}, Nodes: 2, NTasks: 4, Exclusive: true}
	for _, c := range []struct {
		site  sample
		shape work.Shape
		want  string
	}{
		{pro, pilot, "-l select=1:ncpus=4:mem=800mb:ngpus=1:ib=True -f -l walltime=30:00:00 -q gpu -A physics"},
		{pro, own, "-l select=2:ncpus=8:mpiprocs=2:ompthreads=4:mem=400mb -l place=scatter:exclhost -f"},
		{pro, work.Shape{Size: job.Resources{CPUs: 1, GPUs: 2}, GPUType: "A100"}, "-l select=1:ncpus=1:ngpus=2:gputype=A100 -f"},
		{torque, pilot, "-l nodes=1:ppn=4:gpus=1:ib,mem=800mb -l walltime=30:00:00 -q gpu -A physics"},
		{torque, own, "-l nodes=2:ppn=8,mem=800mb -n"},
	} {
		d, canned := c.site.start(t, nil)
		r := canned.Request()
		r.Shape = c.shape
		id, err := d.Submit(t.Context(), r)
		drivertest.Equal(t, id, err, "77.head")
		drivertest.Equal(t, canned.Calls("qsub"), nil, "-N souk-1-1 -r n -m n -S /bin/sh -j oe -o /dev/null "+c.want)
		if !strings.HasSuffix(canned.Input("qsub"), "\nexec '/bin/true'\n") {
			t.Errorf("the script is %s", canned.Input("qsub"))
		}
	}
}

func TestTextCannotAskForMore(t *testing.T) {
	for _, site := range []sample{pro, torque} {
		d, c := site.start(t, nil)
		for _, place := range []work.Place{
			{Constraint: "ncpus=64"}, {Constraint: "a:ppn=64"}, {Constraint: "a=b+64"}, {Partition: "-I"}, {Account: "a b"},
		} {
			r := c.Request()
			r.Shape.Place = place
			_, err := d.Submit(t.Context(), r)
			drivertest.WantRefusal(t, err, "")
		}
		drivertest.Equal(t, c.Calls("qsub"), nil, "")
	}
}

func TestOnlyPlainRefusalsAreRefusals(t *testing.T) {
	for words, refused := range map[string]bool{
		"qsub: Unknown queue": true,
		"qsub: Job violates queue and/or server resource limits":                  true,
		"qsub: submit error (Bad UID for job execution MSG=ruserok failed)":       true,
		"Connection refused\nqsub: cannot connect to server head (errno=15010)":   false,
		"qsub: submit error (End of File)":                                        false,
		"qsub: request rejected, since the connection to the server has gone bad": false,
	} {
		d, c := pro.start(t, map[string]string{"qsub": drivertest.Fail(1, words)})
		if _, err := d.Submit(t.Context(), c.Request()); refused {
			drivertest.WantRefusal(t, err, words[6:])
		} else {
			drivertest.WantUnknown(t, err)
		}
	}
}

func TestListAndCancel(t *testing.T) {
	tags := []work.Tag{"souk-1-1", "souk-1-2"}
	running := lrm.Job{Tag: "souk-1-1", ID: "11.head", State: lrm.Running}
	d, c := pro.start(t, nil)
	jobs, err := d.List(t.Context(), tags)
	drivertest.Equal(t, jobs, err, []lrm.Job{running, {
		Tag: "souk-1-2", ID: "12.head", State: lrm.Stuck,
		Reason: "Can Never Run: Insufficient amount of resource: ncpus (R: 64 A: 16 T: 16)",
	}})
	drivertest.Equal(t, c.Calls("qselect")+"; "+c.Calls("qstat"), nil, "-u alice; -f 11.head 12.head")

	d, c = torque.start(t, map[string]string{"qdel": drivertest.Fail(153, "qdel: nonexistent job id: 11.head")})
	jobs, err = d.List(t.Context(), tags)
	drivertest.Equal(t, jobs, err, []lrm.Job{running, {Tag: "souk-1-2", ID: "12.head", State: lrm.Ended, Reason: "exit status 271"}})
	for _, tag := range []work.Tag{"souk-1-1", "souk-1-2", "souk-1"} {
		err = d.Cancel(t.Context(), tag)
		drivertest.Equal(t, c.Calls("qdel"), err, "11.head")
	}
}

func TestAFailedListingIsNotAnEmptyOne(t *testing.T) {
	const finished = "qstat: 12.head Job has finished, use -x or -H to obtain historical job information\n"
	d, _ := pro.start(t, map[string]string{"qstat": drivertest.Print(pro.jobs) + ";" + drivertest.Fail(35, finished)})
	jobs, err := d.List(t.Context(), []work.Tag{"souk-1-1"})
	drivertest.Equal(t, len(jobs), err, 1)
	for _, change := range []map[string]string{
		{"qselect": drivertest.Fail(1, "qselect: cannot connect to server head")},
		{"qstat": drivertest.Fail(1, finished+"qstat: cannot connect to server head")},
		{"qstat": drivertest.Print("The queue is closed for maintenance\n")},
	} {
		d, _ := pro.start(t, change)
		_, err := d.List(t.Context(), []work.Tag{"souk-1-1"})
		drivertest.WantUnknown(t, err)
	}
}

func TestReservations(t *testing.T) {
	const made = "Resv ID: R4.head\nReserve_Name = souk-1-9\nReserve_Owner = bob@login\nreserve_state = RESV_CONFIRMED\n\n" +
		"Resv ID: R5.head\nReserve_Name = souk-1-9\nReserve_Owner = alice@login\nreserve_state = RESV_RUNNING\n"
	r := lrm.Reservation{Tag: "souk-1-9", Start: time.Date(2100, 2, 3, 4, 5, 6, 0, time.UTC), Length: time.Hour, CPUs: 4}

	d, c := pro.start(t, map[string]string{"pbs_rstat": "", "pbs_rsub": "echo R5.head CONFIRMED"})
	id, err := d.Reserve(t.Context(), r)
	drivertest.Equal(t, id+" "+c.Calls("pbs_rsub"), err, "R5 -N souk-1-9 -R 210002030405.06 -D 01:00:00 -I -25 -l select=1:ncpus=4")

	d, c = pro.start(t, map[string]string{"pbs_rstat": drivertest.Print(made), "pbs_rdel": ""})
	id, err = d.Reserve(t.Context(), r)
	drivertest.Equal(t, id, err, "R5")
	err = d.Release(t.Context(), r.Tag)
	drivertest.Equal(t, c.Calls("pbs_rdel"), err, "R5.head")

	d, _ = pro.start(t, map[string]string{"pbs_rstat": "", "pbs_rsub": "echo R6.head DENIED"})
	_, err = d.Reserve(t.Context(), r)
	drivertest.WantRefusal(t, err, "DENIED")

	d, _ = torque.start(t, nil)
	_, err = d.Reserve(t.Context(), r)
	drivertest.WantRefusal(t, err, "Torque")
}

func FuzzSnapshot(f *testing.F) {
	for _, s := range []sample{pro, torque} {
		f.Add(s.queues, s.nodes, s.jobs)
	}
	f.Fuzz(func(t *testing.T, queues, nodes, jobs string) {
		var s site
		s.queues, _ = readRecords("qstat", queues, "Queue:")
		s.nodes, _ = readRecords("pbsnodes", nodes, "")
		s.jobs, _ = readRecords("qstat", jobs, "Job Id:")
		drivertest.Sound(t, s.snapshot())
	})
}
