package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/engine"
)

// readings is one scrape. Nothing is counted between scrapes, so metrics cost a task nothing. No label names a job or a user.
type readings []prometheus.Metric

func (m readings) Describe(chan<- *prometheus.Desc) {}

func (m readings) Collect(out chan<- prometheus.Metric) {
	for _, reading := range m {
		out <- reading
	}
}

func (m *readings) add(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
	about := prometheus.NewDesc("souk_"+name, help, nil, labels)
	reading, err := prometheus.NewConstMetric(about, kind, value)
	if err != nil {
		reading = prometheus.NewInvalidMetric(about, err)
	}
	*m = append(*m, reading)
}

func (m *readings) gauge(name, help string, value float64, labels prometheus.Labels) {
	m.add(prometheus.GaugeValue, name, help, value, labels)
}

func (m *readings) counter(name, help string, value float64, labels prometheus.Labels) {
	m.add(prometheus.CounterValue, name, help, value, labels)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func inCredits(a money.Amount) float64 { return float64(a) / float64(money.Credit) }

func (s *Server) metrics(w http.ResponseWriter, r *http.Request) error {
	var m readings
	if err := errors.Join(s.readNode(r, &m), s.readSites(r, &m), s.readTrade(r, &m)); err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
	return nil
}

func (s *Server) readNode(r *http.Request, m *readings) error {
	m.gauge("info", "The node's site, version and batch system.", 1, prometheus.Labels{"site": s.Node.Name, "version": s.Node.Version, "lrm": s.Node.LRM})
	m.gauge("disk_full", "1 while the disk is too full for new work.", oneIf(s.Room() != nil), nil)
	m.gauge("faults", "Mistakes in the home's policy and rules.", float64(len(s.Faults())), nil)
	return s.Engine.Add(r.Context(), func(t engine.Turn) error {
		census := t.Buyer.Census(t.Now)
		m.counter("jobs_submitted_total", "Jobs submitted to this node.", float64(census.Submitted), nil)
		for state, n := range census.Jobs {
			m.gauge("jobs", "Jobs held here that have not ended.", float64(n), prometheus.Labels{"state": string(state)})
		}
		for _, state := range []buyer.State{buyer.Pending, buyer.Running, buyer.Suspended, buyer.Done, buyer.Failed, buyer.Unknown} {
			m.gauge("tasks", "Tasks of the jobs that have not ended.", float64(census.Tasks[state]), prometheus.Labels{"state": string(state)})
		}
		m.gauge("allocations", "Allocations that this site has in its batch system.", float64(len(t.Seller.Tags())), nil)
		for channel, tally := range s.Outbox.Tallies() {
			by := prometheus.Labels{"channel": string(channel)}
			m.gauge("notices_waiting", "Notices that have not been sent yet.", float64(tally.Waiting), by)
			m.counter("notices_sent_total", "Notices sent.", float64(tally.Sent), by)
			m.counter("notices_failures_total", "Tries that failed, and will be repeated.", float64(tally.Failures), by)
			m.counter("notices_dropped_total", "Notices that were given up.", float64(tally.Dropped), by)
		}
		return nil
	})
}

func (s *Server) readSites(r *http.Request, m *readings) error {
	peers, err := s.peers(r)
	for _, p := range peers {
		site := prometheus.Labels{"site": p.Name}
		m.gauge("site_up", "1 if the site is alive.", oneIf(p.State == "alive"), site)
		if p.ReportAge == nil {
			continue
		}
		m.gauge("site_trouble", "1 while the site takes no work.", oneIf(p.Trouble != ""), site)
		m.gauge("site_cpus", "Cores that the site offers.", float64(p.CPUs), site)
		m.gauge("site_free_cpus", "Those of them that are free.", float64(p.FreeCPUs), site)
		m.gauge("site_queued", "Work that waits at the site.", float64(p.Queued), site)
		m.gauge("site_price_credits", "The price of a core-hour.", inCredits(p.Price), site)
		m.gauge("site_availability_ratio", "The share of time in which the site was fit for work.", p.Availability, site)
		m.gauge("site_report_age_seconds", "The age of the site's last report.", float64(*p.ReportAge), site)
	}
	return err
}

func (s *Server) readTrade(r *http.Request, m *readings) error {
	balances, err := s.balances(r)
	for _, b := range balances {
		peer := prometheus.Labels{"site": b.Peer, "owner": b.Owner}
		m.counter("bought_credits_total", "Charges for work bought from the site.", inCredits(b.Bought), peer)
		m.counter("sold_credits_total", "Charges for work sold to the site.", inCredits(b.Sold), peer)
		m.gauge("owes_credits", "What the site has yet to settle.", inCredits(b.Owes), peer)
		m.gauge("owed_credits", "What this site has yet to settle with it.", inCredits(b.Owed), peer)
	}
	return err
}

// ServeMetrics answers /metrics, and nothing else, on a port until ctx ends. Prometheus cannot read a Unix socket.
func (s *Server) ServeMetrics(ctx context.Context, port net.Listener) {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", handler(s.metrics))
	scraped := &http.Server{
		Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
		BaseContext: func(net.Listener) context.Context { return context.WithValue(ctx, userKey{}, "") },
	}
	defer context.AfterFunc(ctx, func() { _ = scraped.Close() })()
	if err := scraped.Serve(port); ctx.Err() == nil {
		s.Log.Error("the port for metrics failed", "error", err)
	}
}
