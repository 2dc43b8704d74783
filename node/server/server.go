// Package server answers the HTTP requests that its table lists. It turns JSON into requests of the engine, and the
// machine's views into JSON. It never opens a path that a user names.
package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/node/notify"
	"github.com/souk/souk/node/web"
	"github.com/souk/souk/store"
	"github.com/souk/souk/store/blob"
)

// maxBody bounds a JSON request. A workflow of the most steps takes about half of it.
const maxBody = 256 << 20

// Config is the parts of the node that the server uses.
type Config struct {
	Node   api.Node
	Home   string
	Engine *engine.Engine
	Mesh   *mesh.Mesh
	Blobs  *blob.Store
	Outbox *notify.Outbox
	Log    *slog.Logger
	// Room fails while the disk is too full for new work.
	Room func() error
	// Regroup brings the machine up to date with the mesh.
	Regroup func(engine.Turn)
	// Output reads what a running task has printed, from its seller.
	Output func(ctx context.Context, seller string, contract negotiation.ContractID, task int, stderr bool, offset int64) ([]byte, error)
	// Users names the other accounts that may call, by their ids.
	Users map[int]string
	// Policy returns the path and the last good text of the home's policy file, and Faults what is wrong with it and
	// with the home's rules.
	Policy func() (path, text string, err error)
	Faults func() []string
	// CheckAccount refuses an account that a partner's jobs could not safely run as.
	CheckAccount func(ctx context.Context, account string) error
	// Down stops the node.
	Down func()
}

// Server is the node's API.
type Server struct {
	Config
	routes http.ServeMux
	sent   uploads

	// Dashboard is open only during Serve.
	Dashboard *web.Dashboard
	streams   streams
}

// New returns a server that does nothing until Serve.
func New(c Config) *Server {
	s := &Server{Config: c}
	s.Dashboard = s.newDashboard()
	for _, r := range s.table() {
		s.routes.Handle(r.pattern(), r.serve)
	}
	return s
}

// table is the whole API, and the source of its OpenAPI description. The names after a "?" are query parameters.
func (s *Server) table() []route {
	return []route{
		{"GET /v1/node", "Describe the node", answers(s.node)},
		{"GET /v1/peers", "List the sites, this one included", answers(s.peers)},
		{"GET /v1/files/{sum}", "Download a file; HEAD asks whether the node has it", sends(octets, s.getFile)},
		{"PUT /v1/files/{sum}", "Upload a file, which must match its sum", receives(octets, acts(s.putFile))},
		{"POST /v1/quotes", "Get bids and plans for a job, whose files need not be uploaded", takes[job.Spec](answers(s.quote))},
		{"POST /v1/jobs", "Submit a job", takes[job.Spec](answers(s.submit))},
		{"GET /v1/jobs?limit", "List jobs, newest first", answers(s.jobs)},
		{"GET /v1/jobs/{job}?wait", "Get a job's progress, or wait for its end", answers(s.status)},
		{"GET /v1/jobs/{job}/tasks?from&count&state&outputs&eventful&prefix", "List a job's tasks in order", lists[api.Task](s.tasks)},
		{"GET /v1/jobs/{job}/output?task&attempt&stream&offset", "Read some of what a running task has printed; maybe nothing", sends(octets, s.output)},
		{"GET /v1/jobs/{job}/timeline", "Say when and where a job's tasks ran", answers(s.timeline)},
		{"GET /v1/jobs/{job}/explanation", "Say why a job waits, and why it is where it is", answers(s.explain)},
		{"POST /v1/jobs/{job}/cancel", "Cancel a job or some of its tasks", answers(s.cancel)},
		{"POST /v1/jobs/{job}/retry", "Run again what failed", answers(s.retry)},
		{"POST /v1/jobs/{job}/fetched?revision", "Record that the user has a job's files", acts(s.fetched)},
		{"DELETE /v1/jobs/{job}?force", "Remove a job that has ended", acts(s.remove)},
		{"GET /v1/jobs/{job}/quote", "Get bids and plans for the tasks that have not started", answers(s.requote)},
		{"POST /v1/jobs/{job}/replan", "Plan a job again; what is set replaces what it had", takes[job.Wishes](answers(s.replan))},
		{"POST /v1/jobs/{job}/suspend", "Suspend a job", answers(s.suspend(true))},
		{"POST /v1/jobs/{job}/continue", "Continue a suspended job", answers(s.suspend(false))},
		{"POST /v1/jobs/{job}/steps", "Add steps to an open job", takes[[]job.Step](answers(s.addSteps))},
		{"POST /v1/jobs/{job}/close", "Close an open job, so that it can end", acts(s.closeJob)},
		{"GET /v1/jobs/{job}/steps", "List a workflow's steps in order", lists[api.Step](s.steps)},
		{"POST /v1/jobs/{job}/wait?wait", "Wait for steps, and list those that have ended", takes[api.Await](answers(s.awaitSteps))},
		{"GET /v1/advice?job", "List the advice of one job or of all, newest first", answers(s.advice)},
		{"POST /v1/advice/{id}/accept", "Apply advice that is proposed", answers(s.answerAdvice(true))},
		{"POST /v1/advice/{id}/deny", "Turn down advice that is proposed", answers(s.answerAdvice(false))},
		{"POST /v1/reservations?fixed", "Book what a job's one step needs, from its begin on or with fixed just then", takes[job.Spec](answers(s.reserve))},
		{"GET /v1/reservations?sold", "List the reservations made here, or with sold those that hold this site's cores", answers(s.reservations)},
		{"DELETE /v1/reservations/{id}", "Release a reservation, and cancel the jobs in it", answers(s.release)},
		{"GET /v1/answers/{token}", "Show the advice that a notice's token would answer", answers(s.question)},
		{"POST /v1/answers/{token}", "Spend a notice's token to accept or deny its advice", takes[api.Answer](answers(s.redeem))},
		{"GET /v1/events", "Follow the node, its peers and the caller's jobs, as server-sent events", sends(eventStream, s.events)},
		{"GET /v1/options", "List the job flags", answers(s.options)},
		{"POST /v1/specs", "Turn a script or a workflow and its flags into a job", takes[api.Source](answers(s.readSource))},
		{"GET /v1/gantt", "Chart what runs and waits at this site", answers(s.gantt)},
		{"POST /v1/web", "Turn the dashboard on for the caller", takes[api.WebRequest](answers(s.webOn))},
		{"DELETE /v1/web", "Void the caller's key to the dashboard; the operator's call voids all", acts(s.webOff)},
		{"GET /v1/data", "List the data sets", answers(s.dataSets)},
		{"PUT /v1/data/{name}/{site}", "Record where a data set lies; only the path is read", takes[api.DataSet](acts(s.addData))},
		{"DELETE /v1/data/{name}?site", "Forget a data set, or one copy of it", acts(s.removeData)},
		{"GET /v1/ledger?since", "List the contracts bought and sold", lists[api.LedgerEntry](s.ledger)},
		{"GET /v1/balances", "Sum up the trade with each site", answers(s.balances)},
		{"GET /v1/openapi.json", "Describe this API", sends(plainJSON, s.openAPI)},

		{"GET /v1/metrics", "Measure the node, for Prometheus", forOperator(sends(plainText, s.metrics))},
		{"POST /v1/down", "Stop the node after answering", forOperator(acts(s.down))},
		{"GET /v1/drain", "Say whether the site is drained, and what is left at it", forOperator(answers(s.drain))},
		{"PUT /v1/drain", "Stop taking work, and move what can be moved", forOperator(answers(s.drain))},
		{"DELETE /v1/drain", "Take work again", forOperator(answers(s.drain))},
		{"PUT /v1/downtime", "Announce when the site will be down", forOperator(takes[api.Downtime](acts(s.announce)))},
		{"DELETE /v1/downtime", "Withdraw the announcement", forOperator(acts(s.announce))},
		{"GET /v1/policies/{name}", "Read policy.ad or rules.ad", forOperator(answers(s.policyFile))},
		{"PUT /v1/policies/{name}", "Check and save policy.ad or rules.ad", forOperator(takes[api.PolicyEdit](answers(s.savePolicy)))},
		{"DELETE /v1/peers/{site}", "Put a site out of the grid", forOperator(acts(s.revoke))},
		{"POST /v1/invitations", "Make an invitation", forOperator(takes[api.Invite](answers(s.invite)))},
		{"POST /v1/join", "Join the grid that made an invitation", forOperator(takes[api.Invitation](acts(s.join)))},
		{"POST /v1/link?caller", "Turn the connection into one end of a link", forOperator(upgrades(s.link))},
		{"GET /v1/access", "List the agreements", forOperator(answers(s.agreements))},
		{"POST /v1/access/{site}", "Ask a site for an agreement", forOperator(answers(s.petition))},
		{"PUT /v1/access/{site}", "Grant a site's owner an agreement", forOperator(takes[access.Terms](answers(s.grant)))},
		{"DELETE /v1/access/{site}", "Deny a site's owner", forOperator(answers(s.deny))},
		{"POST /v1/balances/{site}/settle", "Mark what a site's owner owes as paid", forOperator(answers(s.settle))},
	}
}

// Serve answers until ctx ends, and then gives the requests in progress a moment.
func (s *Server) Serve(ctx context.Context, sockets []net.Listener) error {
	s.Dashboard.Resume()
	defer s.Dashboard.Stop()
	front := &http.Server{
		Handler: s.forwarding(), ReadHeaderTimeout: time.Minute, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return ctx }, ConnContext: s.identify,
	}
	ended := make(chan error, len(sockets))
	for _, socket := range sockets {
		go func() { ended <- front.Serve(socket) }()
	}
	select {
	case err := <-ended:
		return fmt.Errorf("the node's socket failed: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if front.Shutdown(grace) != nil {
		_ = front.Close() // Those clients see a broken connection, and know to ask again.
	}
	return nil
}

// handler returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		failure := asFailure(err)
		reply(w, failure.Status, failure)
	}
}

func reply[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // Only a client that has gone makes it fail.
}

func asFailure(err error) *api.Error {
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return failure
	}
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, engine.ErrStopped), errors.Is(err, context.Canceled):
		status, err = http.StatusServiceUnavailable, engine.ErrStopped
	case errors.Is(err, buyer.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, buyer.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, buyer.ErrRefused):
		status = http.StatusConflict
	case errors.Is(err, store.ErrFull):
		status = http.StatusInsufficientStorage
	}
	return &api.Error{Status: status, Message: err.Error()}
}

// blame gives an error, if there is one, its status.
func blame(status int, err error) error {
	if err == nil {
		return nil
	}
	return &api.Error{Status: status, Message: err.Error()}
}

func badRequest(format string, args ...any) error {
	return blame(http.StatusBadRequest, fmt.Errorf(format, args...))
}

// body reads a request's JSON. A field that this version does not know is refused, as it may be one that matters.
func body[T any](r *http.Request) (value T, err error) {
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		return value, badRequest("reading the request: %w", err)
	}
	return value, nil
}

// parameters reads a request's query, and keeps the first fault in it.
type parameters struct {
	r   *http.Request
	err error
}

func parameter[T any](p *parameters, name string, fallback T, want string, parse func(string) (T, bool)) T {
	text := p.r.URL.Query().Get(name)
	if text == "" {
		return fallback
	}
	value, ok := parse(text)
	if !ok && p.err == nil {
		p.err = badRequest("the parameter %s is %.40q, and must be %s", name, text, want)
	}
	return value
}

func (p *parameters) number(name string, fallback int) int {
	return parameter(p, name, fallback, "a whole number from 0 up", func(text string) (int, bool) {
		n, err := strconv.Atoi(text)
		return n, err == nil && n >= 0
	})
}

func (p *parameters) flag(name string) bool {
	return parameter(p, name, false, "true or false", func(text string) (bool, bool) {
		on, err := strconv.ParseBool(text)
		return on, err == nil
	})
}

func (p *parameters) seconds(name string) time.Duration {
	return parameter(p, name, 0, "a number of seconds", func(text string) (time.Duration, bool) {
		d, err := time.ParseDuration(text + "s")
		return d, err == nil && d >= 0
	})
}
