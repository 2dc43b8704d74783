// Package faults runs real nodes through kills, freezes, partitions and lost disks. It judges them by what their tasks
// wrote down, not by what the nodes say of themselves.
package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(clusters.WithAccounts{M: m})) }

// All five sites sell. The first two also buy, and the last is a partner's.
const sites, buyers, partner = 5, 2, 4

// rig is a grid with each site on a host of its own.
type rig struct {
	t     testing.TB
	net   *network
	nodes []*grid.Node
	pids  [sites]int
	// evidence is the file that every task appends to.
	evidence string
}

// open returns a folder in which every account can write.
func open(t testing.TB) string {
	dir, err := os.MkdirTemp(clusters.AccountsDir(t), "open-")
	expect.Must(t, errors.Join(err, os.Chmod(dir, os.ModeSticky|0o777)))
	return dir
}

func newRig(t testing.TB, slots int) *rig {
	r := &rig{t: t, net: newNetwork(t, sites), evidence: filepath.Join(open(t), "evidence")}
	expect.Must(t, errors.Join(os.WriteFile(r.evidence, nil, 0o600), os.Chmod(r.evidence, 0o622)))
	for i := range sites {
		n := grid.NewIn(t, string(rune('a'+i)), open(t))
		n.Prefix = []string{"ip", "netns", "exec", r.net.space(i)}
		expect.Must(t, os.Mkdir(n.Home, 0o700))
		n.Write(n.Name+"/souk.yaml", "lost_after: 1s\npilots: {idle: 1s}\nguest_dir: "+open(t))
		// A credit a second.
		flags := []string{"--lrm", "local", "--cpus", fmt.Sprint(slots), "--price", "3600", "--listen", address(i) + ":7000"}
		if i == partner {
			flags = append(flags, "--join", r.nodes[0].Souk("invite", "--partner"))
		} else if i > 0 {
			flags = append(flags, "--join", r.nodes[0].Souk("invite"))
		}
		r.nodes, r.pids[i] = append(r.nodes, n.Up(flags...)), n.PID()
	}
	t.Cleanup(func() {
		for i := range sites {
			r.signal(syscall.SIGCONT, r.net.processes(i)...)
		}
	})
	r.nodes[partner].Souk("access", "grant", "a", "--run-as", clusters.Ann, "--credit", "1000000", "--max-cpus", "unlimited")
	for _, n := range r.nodes[:buyers] {
		n.AwaitPeers(sites)
		grid.Await(t, n.Name+" to hear of its agreement", func() bool {
			return slices.ContainsFunc(grid.JSON[[]api.Agreement](n, "access", "list"), func(a api.Agreement) bool { return a.State == "granted" })
		})
	}
	return r
}

// signal reports whether it reached any of the processes.
func (r *rig) signal(sig syscall.Signal, pids ...int) (some bool) {
	for _, pid := range pids {
		some = syscall.Kill(pid, sig) == nil || some
	}
	return some
}

func (r *rig) restart(site int) {
	grid.Await(r.t, "a killed node to go", func() bool { return !slices.Contains(r.net.processes(site), r.pids[site]) })
	r.pids[site] = r.nodes[site].Up().PID()
}

func procFile(pid int, name string) []string {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // A process that has ended has none.
	return strings.Split(string(content), "\x00")
}

// agents lists a site's agents, without the keepers that clear up after them.
func (r *rig) agents(site int) []int {
	return slices.DeleteFunc(r.net.processes(site), func(pid int) bool {
		args := procFile(pid, "cmdline")
		return len(args) < 3 || args[1] != "agent" || args[2] == "deputy" || strings.HasPrefix(procFile(pid, "environ")[0], "SOUK_KEEPER=")
	})
}
