package mesh

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	anyPort  = "127.0.0.1:0"
	noPort   = ""
	patience = time.Minute
	// poison is a payload that every test node's OnMessage refuses.
	poison = "poison"
)

// TestMain lets more tests run at once than there are cores, because they mostly wait for timers.
func TestMain(m *testing.M) {
	value(0, flag.Set("test.parallel", "6"))
	m.Run()
}

// node is a mesh that records what it is told, as "from:payload".
type node struct {
	*Mesh
	t testing.TB

	mu       sync.Mutex
	messages []string
	reports  []string
}

func start(t testing.TB, name, listen string) *node {
	t.Helper()
	return startWith(t, Config{Home: t.TempDir(), Name: name, Listen: listen})
}

func startWith(t testing.TB, cfg Config) *node {
	t.Helper()
	n := &node{t: t}
	record := func(into *[]string, from string, payload []byte) {
		n.mu.Lock()
		defer n.mu.Unlock()
		*into = append(*into, from+":"+string(payload))
	}
	cfg.OnReport = func(from string, payload []byte) { record(&n.reports, from, payload) }
	cfg.OnMessage = func(from string, payload []byte) error {
		record(&n.messages, from, payload)
		if string(payload) == poison {
			return errors.New("poisoned")
		}
		return nil
	}
	var err error
	n.Mesh, err = Open(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	n.Start()
	return n
}

// stop closes the node and returns what starts it again on the same port.
func (n *node) stop() (restart func() *node) {
	cfg := n.cfg
	cfg.Listen = n.Addr()
	must(n.t, n.Close())
	return func() *node { return startWith(n.t, cfg) }
}

func (n *node) token(role Role) string {
	n.t.Helper()
	token, err := n.Invite(role, time.Hour)
	must(n.t, err)
	return token
}

// add starts a node, whose timers run like n's, and has it join n's grid.
func (n *node) add(name, listen string, role Role) *node {
	n.t.Helper()
	joiner := startWith(n.t, Config{Home: n.t.TempDir(), Name: name, Listen: listen, speedup: n.cfg.speedup})
	must(n.t, joiner.Join(n.t.Context(), n.token(role)))
	return joiner
}

func (n *node) name() string { return n.Self().Name }

// sees returns the state of a site, or "absent".
func (n *node) sees(name string) string {
	for _, member := range n.Members() {
		if member.Name == name {
			return member.State.String()
		}
	}
	return "absent"
}

func (n *node) heard() (messages, reports []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.messages), slices.Clone(n.reports)
}

func (n *node) awaitState(name, state string) {
	n.t.Helper()
	eventually(n.t, fmt.Sprintf("%s sees %s %s", n.name(), name, state), func() bool { return n.sees(name) == state })
}

func (n *node) awaitMessage(want string) {
	n.t.Helper()
	eventually(n.t, n.name()+" gets the message "+want, func() bool {
		messages, _ := n.heard()
		return slices.Contains(messages, want)
	})
}

func (n *node) awaitReport(want string) {
	n.t.Helper()
	eventually(n.t, n.name()+" gets the report "+want, func() bool {
		_, reports := n.heard()
		return slices.Contains(reports, want)
	})
}

func (n *node) awaitAddress(other *node) {
	n.t.Helper()
	eventually(n.t, n.name()+" learns where "+other.name()+" is", func() bool {
		return slices.Contains(n.book.get(other.id).Addrs, other.Addr())
	})
}

func (n *node) awaitExpulsion() {
	n.t.Helper()
	eventually(n.t, n.name()+" learns that it is out", n.Expelled)
}

// converse checks that all the nodes are alive to each other, and hear each other's messages and reports.
func converse(t testing.TB, nodes ...*node) {
	t.Helper()
	word := fmt.Sprint(time.Now().UnixNano())
	for _, a := range nodes {
		a.Publish([]byte(word))
		for _, b := range nodes {
			if a == b {
				continue
			}
			a.awaitState(b.name(), "alive")
			b.awaitReport(a.name() + ":" + word)
			// A message may be lost while a relayed connection gives way to a direct one.
			eventually(t, a.name()+" reaches "+b.name(), func() bool {
				a.Send(b.name(), []byte(word))
				messages, _ := b.heard()
				return slices.Contains(messages, a.name()+":"+word)
			})
		}
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for !done() {
		if !sleep(ctx, 5*time.Millisecond) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func value[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one with %q", err, want)
	}
}
