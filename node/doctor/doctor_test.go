package doctor

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/config"
	"github.com/souk/souk/node/home"
	"github.com/souk/souk/store/blob"
)

// A row is a judgement, the verdict that it must be, and a text that its detail or way out must have.
type row struct {
	got     Check
	verdict Verdict
	text    string
}

func expect(t *testing.T, rows []row) {
	t.Helper()
	for i, r := range rows {
		c := r.got
		if all := c.Detail + "\n" + c.Fix; c.Verdict != r.verdict || !strings.Contains(all, r.text) || strings.Contains(all, "%!") {
			t.Errorf("row %d: got %+v, want %s with %q", i, c, r.verdict, r.text)
		}
		if bad := c.Verdict == Warn || c.Verdict == Fail; bad != (c.Fix != "") {
			t.Errorf("row %d: just warnings and failures have a way out: %+v", i, c)
		}
	}
}

var errAny = errors.New("some cause")

func TestSettingsAndNode(t *testing.T) {
	o := Options{Home: "/h", Version: "2"}
	up := func(version, trouble string) nodeFacts {
		return nodeFacts{Node: api.Node{Name: "a", Version: version}, peers: []api.Peer{{Trouble: "not ours"}, {Self: true, Trouble: trouble}}}
	}
	expect(t, []row{
		{judgeSettings(settingsFacts{}, nil), OK, "defaults"},
		{judgeSettings(settingsFacts{file: "/h/f", exists: true}, &config.Config{}), OK, "/h/f"},
		{judgeSettings(settingsFacts{exists: true}, &config.Config{CPUs: 1}), Warn, "souk down"},
		{judgeSettings(settingsFacts{err: errAny}, &config.Config{}), Fail, "some cause"},
		{judgeNode(up("2", ""), o), OK, "a is up"},
		{judgeNode(up("1", ""), o), Warn, "version 1"},
		{judgeNode(up("2", "the disk is nearly full"), o), Fail, "nearly full"},
		{judgeNode(up("2", "slurm cannot be used: no answer"), o), OK, ""},
		{judgeNode(nodeFacts{err: home.ErrNotRunning}, o), Fail, "'souk up'"},
		{judgeNode(nodeFacts{err: home.ErrNotRunning, elsewhere: true}, o), Fail, "--takeover"},
		{judgeNode(nodeFacts{err: errNoAnswer}, o), Fail, "suspended"},
	})
}

func TestPort(t *testing.T) {
	const all = "0.0.0.0:7100"
	expect(t, []row{
		{judgePort(portFacts{open: true}), OK, "dials out"},
		{judgePort(portFacts{listen: all}), OK, "free"},
		{judgePort(portFacts{listen: all, err: syscall.EADDRINUSE}), Fail, "another program"},
		{judgePort(portFacts{listen: all, err: syscall.EADDRNOTAVAIL}), Fail, "an address of this host"},
		{judgePort(portFacts{listen: all, open: true}), OK, "listening"},
		{judgePort(portFacts{listen: "[::1]:7100", open: true}), OK, "this host alone"},
		{judgePort(portFacts{listen: all, open: true, err: errAny}), Fail, "firewall"},
		{judgePort(portFacts{listen: all, open: true, unreached: errAny}), Warn, "announce"},
	})
}

func TestPeers(t *testing.T) {
	heard := new(job.Seconds(1))
	expect(t, []row{
		{judgePeers([]api.Peer{{Self: true}})[0], OK, "souk invite"},
		{judgePeer(api.Peer{State: alive, ReportAge: heard}), OK, "reachable"},
		{judgePeer(api.Peer{State: alive}), Warn, "no report"},
		{judgePeer(api.Peer{State: alive, ReportAge: heard, Trouble: "100% full"}), Warn, "100% full"},
		{judgePeer(api.Peer{State: "suspect"}), Warn, "stopped answering"},
		{judgePeer(api.Peer{Name: "b", State: "dead", LRM: "slurm"}), Fail, "souk revoke b"},
		{judgePeer(api.Peer{State: "dead", LRM: "none"}), Warn, "only submits"},
	})
}

func TestClocksNameTheSiteThatIsOff(t *testing.T) {
	for _, c := range []struct {
		// ahead is the seconds by which b, c and so on are ahead of this site, a.
		ahead []job.Seconds
		want  []string
	}{
		{nil, nil},
		{[]job.Seconds{-2, 25}, []string{"3 sites agree"}},
		{[]job.Seconds{600, 0, -13 * 3600}, []string{"b is 10m ahead of that of most", "d is 13h behind that of most"}},
		{[]job.Seconds{600, 601}, []string{"a is 10m behind that of most"}},
		{[]job.Seconds{600}, []string{"b is 10m ahead of that of a, and no majority"}},
		{[]job.Seconds{600, -13 * 3600}, []string{"b is 10m ahead of that of a, and no", "c is 13h behind that of a, and no"}},
	} {
		peers := []api.Peer{{Name: "gone", State: "dead", ReportAge: new(job.Seconds(99)), ClockAhead: 9999}, {Name: "new", State: alive}}
		for i, ahead := range c.ahead {
			peers = append(peers, api.Peer{Name: fmt.Sprintf("%c", 'b'+i), State: alive, ReportAge: new(job.Seconds(1)), ClockAhead: ahead})
		}
		got := judgeClocks(append(peers, api.Peer{Name: "a", Self: true}))
		if len(got) != len(c.want) {
			t.Errorf("%v: got %+v", c.ahead, got)
			continue
		}
		for i, text := range c.want {
			expect(t, []row{{got[i], map[bool]Verdict{true: OK, false: Warn}[strings.Contains(text, "agree")], text}})
		}
	}
}

func TestFolders(t *testing.T) {
	on := func(kind string) folderFacts { return folderFacts{path: "/d", kind: kind, free: 50 << 30} }
	noExec := folderFacts{kind: "nfs", free: 50 << 30, noExec: true}
	expect(t, []row{
		{judgeHome(on("nfs")), OK, "/d (nfs) has 50 GiB free"},
		{judgeHome(on("tmpfs")), Warn, "reboot"},
		{judgeHome(folderFacts{free: 500 << 20}), Warn, "500 MiB"},
		{judgeHome(folderFacts{kind: "tmpfs", free: 5 << 20}), Fail, "5.0 MiB"},
		{judgeHome(folderFacts{free: 50 << 30, unwritable: syscall.EDQUOT}), Fail, "quota exceeded"},
		{judgeWorkDir(on("lustre"), true, false), OK, "lustre"},
		{judgeWorkDir(on(""), true, false), OK, "/d has"},
		{judgeWorkDir(on("xfs"), true, false), Warn, "compute nodes"},
		{judgeWorkDir(on("xfs"), true, true), OK, ""},
		{judgeWorkDir(on("xfs"), false, false), OK, ""},
		{judgeWorkDir(noExec, false, true), Warn, "noexec"},
		{judgeWorkDir(noExec, true, true), OK, ""},
		{judgeWorkDir(folderFacts{kind: "xfs"}, true, true), Fail, "work_dir"},
	})
}

func TestLimits(t *testing.T) {
	with := func(flag string, value uint64) Check {
		return judgeLimits(limitFacts{"it", map[string]uint64{flag: value}})[0]
	}
	expect(t, []row{
		{with("-u", 1024), OK, "1024 processes and unlimited open files"},
		{with("-u", 100), Warn, "ulimit -u 256"},
		{with("-u", 20), Fail, "only 20 processes"},
		{with("-n", 256), Warn, "ulimit -n 1024"},
		{with("-t", 1800), Warn, "ulimit -t unlimited"},
		{with("-v", 3<<20), Warn, "address space"},
	})
}

func TestBatchSystem(t *testing.T) {
	down := nodeFacts{Node: api.Node{LRM: "oar"}, peers: []api.Peer{{Self: true, Trouble: "oar cannot be used: no database"}}}
	expect(t, []row{
		{judgeBatch(batchFacts{lrm: "none"}), OK, "only submits"},
		{judgeBatch(batchFacts{lrm: "local"}), OK, "this machine"},
		{judgeBatch(batchFacts{lrm: "slurm", wanted: []string{"a"}, offered: []string{"b", "a"}}), OK, "slurm answers"},
		{judgeBatch(batchFacts{lrm: "slurm", wanted: []string{"a", "c"}, offered: []string{"b", "a"}}), Fail, "no partition c"},
		{judgeBatch(batchFacts{lrm: "slurm", refusal: "Invalid qos specification"}), Fail, "set qos"},
		{judgeBatch(batchOf(down)), Fail, "no database"},
		{judgeSetup(nil, true), OK, ""},
		{judgeSetup(errAny, true), Warn, "compute nodes"},
		{judgeSetup(errAny, false), Fail, "some cause"},
	})
}

func TestProbe(t *testing.T) {
	ran := probeFacts{status: api.Status{Job: "a-3", State: api.Done}, task: api.Task{Stdout: blob.Inline([]byte("n7\n"))}}
	stuck := ran
	stuck.left = errAny
	refused := func(reason string) Check { return judgeProbe(probeFacts{refusal: reason}) }
	const early = "its allocation ended before it could run a task: "
	expect(t, []row{
		{judgeProbe(ran), OK, "ran on n7"},
		{judgeProbe(stuck), Warn, "souk rm a-3"},
		{judgeProbe(probeFacts{status: api.Status{State: api.Pending, Waits: "(Priority)"}, took: time.Minute}), Warn, "(Priority)"},
		{judgeProbe(probeFacts{status: api.Status{State: api.Done}}), Fail, "printed nothing"},
		{judgeProbe(probeFacts{status: api.Status{State: api.Failed}, task: api.Task{Note: "uname: command not found"}}), Fail, "not found"},
		{judgeProbe(probeFacts{err: errAny}), Fail, "some cause"},
		{refused("sbatch: error: Invalid account or account/partition combination specified"), Fail, "set account"},
		{refused("sbatch: error: invalid partition specified: gpu"), Fail, "set partitions"},
		{refused("sbatch: error: Memory specification can not be satisfied"), Fail, "request_mem"},
		{refused("partition gpu starts no jobs at present"), Fail, "wait until"},
		{refused(early + `the set-up line "module load account-tools" failed with exit status 1`), Fail, "under setup"},
		{refused(early + "the account's login files ended the shell"), Fail, ".bash_profile"},
		{refused(early + "job 7 ended: FAILED JobLaunchFailure"), Fail, "cannot see work_dir"},
		{refused(early + "job 7 ended: FAILED; its log ends: exec: /project/souk-1f: Permission denied"), Fail, "noexec"},
		{refused(early + "job 7 ended: FAILED; its log ends: exec: souk-1f: Exec format error"), Fail, "processor"},
		{refused("nobody knows"), Fail, "submit_args"},
	})
}
