//go:build !race

// Package coalloc tests reservations and co-allocation on real nodes and batch systems. The protocol's own tests, on virtual
// time, are in negotiation/site.
package coalloc

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(clusters.WithAccounts{M: m})) }

// configure writes lines to a node's souk.yaml, as the account that runs it.
func configure(n *grid.Node, lines ...string) *grid.Node {
	n.T.Helper()
	cmd := n.Command()
	cmd.Args = slices.Concat([]string{"env"}, n.Prefix, []string{"sh", "-c", `mkdir -m 700 "$0" && echo "$1" > "$0/souk.yaml"`, n.Home, strings.Join(lines, "\n")})
	cmd.Path = "/usr/bin/env"
	if out, err := cmd.CombinedOutput(); err != nil {
		n.T.Fatalf("%v: %s", err, out)
	}
	return n
}

func machine(t *testing.T, name string, cores int, lines ...string) *grid.Node {
	return configure(grid.New(t, name), append(lines, "lrm: local", fmt.Sprint("cpus: ", cores), "listen: 127.0.0.1:0")...)
}

// join starts some nodes in the grid of the first.
func join(nodes ...*grid.Node) {
	nodes[0].Up()
	for _, n := range nodes[1:] {
		n.Up("--join", nodes[0].Souk("invite"))
	}
	nodes[0].AwaitPeers(len(nodes))
}

func reservations(n *grid.Node, flags ...string) []api.Reservation {
	return grid.JSON[[]api.Reservation](n, append([]string{"reservations"}, flags...)...)
}

func awaitNoneSold(nodes ...*grid.Node) {
	for _, n := range nodes {
		grid.Await(n.T, "the bookings at "+n.Name+" to end", func() bool { return len(reservations(n, "--sold")) == 0 })
	}
}

// spread is the time between the first and the last start of a job's tasks, which must all be of one attempt.
func spread(n *grid.Node, job string) time.Duration {
	n.T.Helper()
	var starts []time.Time
	tasks := grid.JSON[struct{ Tasks []api.Task }](n, "status", job, "--tasks").Tasks
	for _, task := range tasks {
		if task.State != api.Done || task.Attempt != tasks[0].Attempt {
			n.T.Fatalf("the parts of %s are %+v", job, tasks)
		}
		starts = append(starts, *task.Started)
	}
	return slices.MaxFunc(starts, time.Time.Compare).Sub(slices.MinFunc(starts, time.Time.Compare))
}

// talk makes part 0 listen, and every other part send it its rank and a word from the input, and wait for the reply. The host of
// part 0 must be "localhost", as it is inside a test cluster.
const talk = `#!/usr/bin/perl
use IO::Socket::INET;
my ($first, $port) = ((split /,/, $ENV{SOUK_HOSTS})[0], $ARGV[0]);
die "part 0 is at $first" unless $first eq "localhost";
if ($ENV{SOUK_RANK} == 0) {
	my $door = IO::Socket::INET->new(LocalAddr => "127.0.0.1", LocalPort => $port, Listen => 9, ReuseAddr => 1) or die $!;
	print sort map { my $peer = $door->accept; my $line = <$peer>; print $peer "$ENV{SOUK_PART_SITES}\n"; $line } 2 .. $ENV{SOUK_PARTS};
} else {
	my $peer;
	select undef, undef, undef, 0.05 until $peer = IO::Socket::INET->new("$first:$port");
	print $peer "$ENV{SOUK_RANK} with $ENV{SOUK_CPUS} at $ENV{SOUK_SITE} has ", -s "input", " bytes\n";
	open my $out, ">", "reply" or die $!;
	print $out scalar <$peer>;
}
`

func submitTalk(n *grid.Node, components string) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		n.T.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(l.Addr().String())
	l.Close()
	n.Write("input", strings.Repeat("x", 1<<20))
	return n.Souk("submit", "--components", components, "-t", "5", "--send", "input", "--into", "out", filepath.Base(n.Write("talk.pl", talk)), port)
}
