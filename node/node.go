// Package node is the daemon. It decides nothing: it wires a site's machine (package engine) to its peers (mesh,
// transfer), its batch system (fleet) and its user (server).
//
// A job enters by server, and becomes records and messages in negotiation/buyer. Those cross the mesh to
// negotiation/seller at this or another node, whose commands make fleet start lrm/agent in an allocation. Results take
// the same way back.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/souk/souk/lrm/guest"
	"github.com/souk/souk/negotiation/site"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/config"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/node/home"
	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/node/notify"
	"github.com/souk/souk/node/server"
	"github.com/souk/souk/node/transfer"
	"github.com/souk/souk/node/vet"
	"github.com/souk/souk/store"
	"github.com/souk/souk/store/blob"
)

// maxProcs keeps the threads few on a login node with hundreds of cores and a low limit on processes.
const maxProcs = 8

// Options is what Run needs beyond the home's souk.yaml.
type Options struct {
	Home, Version string
	Log           *slog.Logger
	// Ready is called once the node answers on its socket.
	Ready func()
}

// node holds the parts. All are set before any goroutine starts.
type node struct {
	log      *slog.Logger
	settings config.Config
	policies *policies
	records  *store.Store
	blobs    *blob.Store
	mesh     *mesh.Mesh
	files    *transfer.Transfer
	engine   *engine.Engine
	intake   intake
	names    *vet.Names
	batch    batchSystem
	// fleet is nil at a site that only submits.
	fleet *guest.Fleet
	// regrouped rings when the grid's members or their states may have changed.
	regrouped chan struct{}
}

var errHomeLost = errors.New("the home was deleted, or taken over by another node")

// Run runs the node of a home until ctx ends or its user stops it. Running tasks outlive it.
func Run(ctx context.Context, o Options) (err error) {
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxProcs))
	hold, err := home.Claim(o.Home, false)
	if err != nil {
		return err
	}
	n := &node{log: o.Log, regrouped: make(chan struct{}, 1)}
	defer func() {
		// Closing the store writes to it, and it may be another node's by now.
		if !errors.Is(err, errHomeLost) {
			err = errors.Join(err, n.close(), hold.Release())
		}
	}()
	if err := n.open(o.Home); err != nil {
		return err
	}
	sockets, callers, err := n.listen(ctx, hold)
	if err != nil {
		return err
	}
	return n.serve(ctx, o, sockets, callers, hold.Lost())
}

func (n *node) open(dir string) (err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if n.settings, err = config.Load(dir); err != nil {
		return err
	}
	if n.policies, err = openPolicies(dir); err != nil {
		return err
	}
	if n.batch, err = openBatchSystem(n.settings); err != nil {
		return err
	}
	if n.records, err = store.Open(filepath.Join(dir, "store"), n.log); err != nil {
		return err
	}
	if n.blobs, err = blob.Open(filepath.Join(dir, "files")); err != nil {
		return err
	}
	if n.mesh, err = mesh.Open(mesh.Config{
		Home: dir, Name: n.settings.Name, Listen: n.settings.Listen, Announce: n.settings.Announce, Log: n.log,
		OnMessage: n.onMessage, OnReport: n.onReport, OnChange: n.onChange,
	}); err != nil {
		return err
	}
	if err := n.keepPort(dir); err != nil {
		return err
	}
	n.files = transfer.New(transfer.Config{Mesh: n.mesh, Blobs: n.blobs, Room: n.records.Room, Owner: n.mesh.Owner, Shared: n.shared})
	n.mesh.Handle(outputProtocol, n.serveOutput)

	name := n.mesh.Self().Name
	n.names = vet.New(n.batch.driver, name, n.settings)
	machine, err := site.Open(time.Now(), n.records.Epoch(), n.batch.terms(name, n.settings), n.mesh, n.roster(), n.records)
	if err != nil {
		return err
	}
	_, machine.Desk.Rules, _ = n.policies.rules.inForce()
	n.engine = engine.New(machine, n.records, n.blobs, n.log)
	if n.batch.driver == nil && len(machine.Seller.Tags()) > 0 {
		return errors.New("the site still has allocations, which --lrm none could not watch; start it with its former --lrm until they have ended")
	}
	return n.openFleet(dir, name)
}

// keepPort saves a port that the system picked, since other sites will remember it.
func (n *node) keepPort(dir string) error {
	host, port, _ := net.SplitHostPort(n.settings.Listen)
	if port != "0" {
		return nil
	}
	_, port, _ = net.SplitHostPort(n.mesh.Addr())
	return config.Set(dir, "listen", net.JoinHostPort(host, port))
}

func (n *node) serve(ctx context.Context, o Options, sockets []net.Listener, callers map[int]string, lost <-chan struct{}) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	host, _ := os.Hostname()
	self := api.Node{
		Name: n.mesh.Self().Name, ID: n.mesh.Self().ID, PID: os.Getpid(), Version: o.Version, Host: host,
		LRM: n.batch.Name, Listen: n.mesh.Addr(),
	}
	outbox, err := notify.Open(n.settings.Notify, n.records, n.log)
	if err != nil {
		return err
	}
	front := server.New(server.Config{
		Node: self, Home: o.Home, Engine: n.engine, Mesh: n.mesh, Blobs: n.blobs, Room: n.records.Room, Log: n.log,
		Regroup: n.regroup, Output: n.output, Down: stop, Outbox: outbox,
		Users: callers, Policy: n.policies.forNewJob, Faults: n.policies.faults, CheckAccount: n.checkAccount,
	})
	n.engine.Amend = front.PostNotices

	var running sync.WaitGroup
	if port, err := n.listenForMetrics(); err != nil {
		return err
	} else if port != nil {
		running.Go(func() { front.ServeMetrics(ctx, port) })
	}
	var engineErr, frontErr error
	running.Go(func() {
		defer stop()
		engineErr = n.engine.Run(ctx, n.actor(ctx))
	})
	observed := make(chan struct{})
	running.Go(func() { n.observe(ctx, sync.OnceFunc(func() { close(observed) })) })
	running.Go(func() { n.sweep(ctx) })
	// A file system that hangs must not keep the node from stopping.
	go n.watchHealth(ctx, o.Home)
	running.Go(func() { n.watchPolicies(ctx) })
	// A site that has not yet heard from its batch system could only refuse, but one that hangs must not hold it up.
	select {
	case <-observed:
	case <-time.After(3 * time.Second):
	}
	running.Go(func() { n.tend(ctx) })
	front.AdmitSites(ctx, n.batch.private)
	front.DeliverNotices(ctx)
	n.mesh.Start()
	running.Go(func() {
		defer stop()
		frontErr = front.Serve(ctx, sockets)
	})
	n.log.Info("the node is up", "name", self.Name, "version", self.Version, "lrm", self.LRM, "listen", self.Listen)
	o.Ready()

	select {
	case <-lost:
		return errHomeLost
	case <-ctx.Done():
	}
	running.Wait()
	n.log.Info("the node is down")
	if engineErr != nil {
		return fmt.Errorf("the node stopped because its store failed: %w", engineErr)
	}
	return frontErr
}

func (n *node) close() (err error) {
	if n.fleet != nil {
		n.fleet.Close()
	}
	if n.mesh != nil {
		err = n.mesh.Close()
	}
	if n.records != nil {
		err = errors.Join(err, n.records.Close())
	}
	return err
}
