package doctor

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"syscall"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/config"
	"github.com/souk/souk/node/home"
)

const (
	settingsTopic topic = "settings"
	policyTopic   topic = "policy"
	nodeTopic     topic = "node"
	portTopic     topic = "port"

	restart = "run 'souk down && souk up'; running tasks go on meanwhile"
)

// settingsFacts is the settings file, which gives saved or else err.
type settingsFacts struct {
	file   string
	exists bool
	saved  config.Config
	err    error
}

func lookAtSettings(dir string) settingsFacts {
	s := settingsFacts{file: filepath.Join(dir, config.FileName)}
	s.saved, s.err = config.Load(dir)
	_, err := os.Stat(s.file)
	s.exists = err == nil
	return s
}

func judgeSettings(s settingsFacts, inForce *config.Config) Check {
	switch {
	case s.err != nil:
		return settingsTopic.fail("%v", s.err).fix("correct the file; until then a node cannot start")
	case inForce != nil && !reflect.DeepEqual(s.saved, *inForce):
		return settingsTopic.warn("%s has changed since the node started; the other checks are of the old settings", s.file).fix(restart)
	case !s.exists:
		return settingsTopic.ok("there is no %s, so the defaults apply", s.file)
	}
	return settingsTopic.ok("%s", s.file)
}

// nodeFacts is what the node says of itself, or else err.
type nodeFacts struct {
	api.Node
	peers []api.Peer
	// elsewhere is set if the home is held from another host.
	elsewhere bool
	err       error
}

func (n nodeFacts) stopped() bool { return errors.Is(n.err, home.ErrNotRunning) && !n.elsewhere }

// stalled reports whether the node answered that it waits for room on its disk.
func (n nodeFacts) stalled() bool {
	answer, ok := errors.AsType[*api.Error](n.err)
	return ok && answer.Status == http.StatusInsufficientStorage
}

func lookAtNode(ctx context.Context, node *client.Client, dir string) nodeFacts {
	n, err := bounded(ctx, func(ctx context.Context) (n nodeFacts, err error) {
		if n.Node, err = node.Node(ctx); err == nil {
			n.peers, err = node.Peers(ctx)
		}
		return n, err
	})
	n.elsewhere, n.err = home.Elsewhere(dir), err
	return n
}

func judgeNode(n nodeFacts, o Options) Check {
	switch trouble := self(n.peers).Trouble; {
	case n.stopped():
		return nodeTopic.fail("no node is running in %s", o.Home).fix("mend any other failure here, then run 'souk up'")
	case n.stalled():
		return nodeTopic.fail("%v", n.err).fix("make room; the node needs no restart")
	case n.err != nil && n.elsewhere:
		return nodeTopic.fail("%v", n.err).fix("if the node's host has died, run 'souk up --takeover' here")
	case n.err != nil:
		return nodeTopic.fail("the node cannot be asked: %v", n.err).
			fix("see souk.log in %s, and whether the node's process is suspended", o.Home)
	case trouble != "" && !isOutage(trouble):
		return nodeTopic.fail("%s takes no work: %s", n.Name, trouble).fix("remove that cause; the node needs no restart")
	case n.Version != o.Version:
		return nodeTopic.warn("%s runs version %s, and this program is %s", n.Name, n.Version, o.Version).fix(restart)
	}
	return nodeTopic.ok("%s is up on %s, as process %d, version %s", n.Name, n.Host, n.PID, n.Version)
}

// judgePolicies has a check for each of the home's policy and rules that the node cannot read.
func judgePolicies(faults []string) (checks []Check) {
	for _, fault := range faults {
		checks = append(checks, policyTopic.fail("%s", fault).fix("correct the file, which the node then rereads; 'souk policy check' tries it"))
	}
	return checks
}

// portFacts is the site's port. If it is open, err is from connecting to it, and otherwise from opening it.
type portFacts struct {
	listen string
	open   bool
	err    error
	// unreached is from connecting to the announced addresses.
	unreached error
}

func lookAtOpenPort(ctx context.Context, n nodeFacts, announce []string) portFacts {
	p := portFacts{listen: n.Listen, open: true}
	if p.listen == "" {
		return p
	}
	if !n.elsewhere {
		p.err = knock(ctx, p.listen)
	}
	for _, address := range announce {
		p.unreached = errors.Join(p.unreached, knock(ctx, address))
	}
	return p
}

func knock(ctx context.Context, address string) error {
	conn, err := (&net.Dialer{Timeout: patience / 5}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func lookAtClosedPort(ctx context.Context, listen string) portFacts {
	p := portFacts{listen: listen}
	if listen != "" {
		var port net.Listener
		if port, p.err = new(net.ListenConfig).Listen(ctx, "tcp", listen); p.err == nil {
			p.err = port.Close()
		}
	}
	return p
}

func judgePort(p portFacts) Check {
	host, _, _ := net.SplitHostPort(p.listen)
	switch {
	case p.listen == "":
		return portTopic.ok("none is open; the node only dials out")
	case p.err != nil && p.open:
		return portTopic.fail("%s accepts no connection: %v", p.listen, p.err).fix("let the port through this host's firewall")
	case errors.Is(p.err, syscall.EADDRINUSE):
		return portTopic.fail("another program has %s", p.listen).fix("end that program, or choose another port with 'souk up --listen'")
	case p.err != nil:
		return portTopic.fail("%s cannot be opened: %v", p.listen, p.err).
			fix("give 'souk up --listen' an address of this host, or 0.0.0.0, and a port above 1023")
	case !p.open:
		return portTopic.ok("%s is free", p.listen)
	case p.unreached != nil:
		return portTopic.warn("an announced address cannot be reached from here: %v", p.unreached).
			fix("check announce and the forwarding to %s; some routers forward only what comes from outside", p.listen)
	case host == "localhost" || net.ParseIP(host).IsLoopback():
		return portTopic.ok("listening on %s, for this host alone", p.listen)
	}
	return portTopic.ok("listening on %s; only another site can tell whether a firewall is in the way", p.listen)
}
