package advice

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

func peer(n *grid.Node, name string) api.Peer {
	peers := grid.JSON[[]api.Peer](n, "peers")
	return peers[slices.IndexFunc(peers, func(p api.Peer) bool { return p.Name == name })]
}

// shaky has a site whose probe reads the file level in its home, and a second one to take over.
func shaky(t testing.TB) (laptop, first *grid.Node) {
	laptop = withSettings(t, nil, "laptop", "lrm: none", "lost_after: 1ms")
	first = withSettings(t, laptop, "first", "lrm: local", "cpus: 1", "probe: cat level 2>/dev/null || true", "probe_every: 100ms")
	laptop.Invite("second", "--lrm", "local", "--cpus", "1")
	laptop.AwaitPeers(3)
	return laptop, first
}

func TestAJobMovesBeforeItsSiteCrashes(t *testing.T) {
	t.Parallel()
	laptop, first := shaky(t)
	task := grid.NewStepper(t, laptop.Dir)
	job := laptop.Souk(task.Args("submit", "--availability", "99%")...)
	task.AwaitAt("first")
	first.Write("first/level", "0 a fan has stopped\r\n")
	task.AwaitAt("second")
	if p, shown := peer(laptop, "first"), laptop.Souk("peers"); p.Availability != 0 || p.Risks["probe"] != 1 || !strings.Contains(shown, "its operator's probe") {
		t.Errorf("the site is %+v, and shown as:\n%s", p, shown)
	}
	if o := laptop.Try("bids", "--availability", "0.5", "--", "true"); !strings.Contains(o.Stdout, "its availability is 0%") {
		t.Errorf("the bids are %+v", o)
	}
	first.Kill()
	task.FinishWhole(laptop, job)
	if a := awaitAdvice(laptop, advice.Used, 1); a.Cause != advice.Availability || a.From != "first" || a.To != "second" {
		t.Errorf("the advice is %+v", a)
	}
	laptop.Try("submit", "--availability", "99", "--", "true").Says(t, 2, "is not a level")
}

func TestDowntimeIsAnnouncedAndWithdrawn(t *testing.T) {
	t.Parallel()
	n := grid.Up(t, "site", "--lrm", "local")
	refused := func() bool {
		o := n.Try("bids", "--estimate", "2h", "--", "true")
		return strings.Contains(o.Stdout+o.Stderr, "before a task would end")
	}
	n.Souk("downtime", "1h", "--for", "4h")
	grid.Await(t, "the site to refuse a long task", refused)
	if d := peer(n, "site").Downtime; d == nil || d.Until.Sub(d.From).Round(time.Minute) != 4*time.Hour {
		t.Errorf("the downtime is %+v", d)
	}
	n.Souk("run", "--estimate", "1s", "--", "true")
	n.Souk("downtime", "--cancel")
	grid.Await(t, "the site to bid again", func() bool { return !refused() })
	n.Try("downtime", "1h", "--for", "0").Says(t, 2, "must end after it begins")
}

// BenchmarkAGMetS is the paper's experiment at a fifth of its length: 150 steps of 0.2 s, on a host that crashes after 62.
// Its probe warns 10 steps before, or not at all. The buyer gives the host up as soon as it finds it dead: at once if the
// crash closes its connections, which is the paper's assumption, and otherwise when it has missed its pings.
func BenchmarkAGMetS(b *testing.B) {
	const steps, warning, crash = 150, 52, 62
	script := fmt.Sprintf(`n=$(cat "$SOUK_CHECKPOINT_DIR/n" 2>/dev/null); trap 'asked=1' USR1
while [ $((n+=1)) -le %d ]; do
	[ -e "$0/crashed-$SOUK_SITE" ] && exit 1
	sleep 0.2; echo $n >> "$0/steps"
	[ -z "$asked" ] || { echo $n > "$SOUK_CHECKPOINT_DIR/n"; exit 85; }
done`, steps)
	run := func(warned bool, crashes syscall.Signal) (took time.Duration, repeated int) {
		laptop, first := shaky(b)
		args, made := []string{"submit"}, func() int { return strings.Count(laptop.Read("steps"), "\n") }
		if warned {
			args = append(args, "--checkpoint", "--availability", "0.99")
		}
		job := laptop.Souk(append(args, "--", "sh", "-c", script, laptop.Dir)...)
		if grid.Await(b, "the warning", func() bool { return made() >= warning }); warned {
			first.Write("first/level", "0")
		}
		grid.Await(b, "the crash", func() bool { return made() >= crash })
		pid := first.PID()
		expect.Must(b, syscall.Kill(pid, crashes))
		if crashes == syscall.SIGSTOP {
			defer func() { expect.Must(b, syscall.Kill(pid, syscall.SIGKILL)) }()
		}
		laptop.Write("crashed-first", "")
		laptop.Souk("wait", job)
		s := laptop.Status(job)
		return s.Ended.Sub(s.Submitted), made() - steps
	}
	for b.Loop() {
		moved, repeated := run(true, syscall.SIGSTOP)
		atOnce, _ := run(false, syscall.SIGKILL)
		noticed, _ := run(false, syscall.SIGSTOP)
		b.ReportMetric(moved.Seconds(), "moved-s")
		b.ReportMetric(float64(repeated), "steps-repeated")
		b.ReportMetric(atOnce.Seconds()/moved.Seconds(), "x-restart-at-once")
		b.ReportMetric(noticed.Seconds()/moved.Seconds(), "x-restart-after-silence")
	}
}
