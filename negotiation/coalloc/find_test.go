package coalloc

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
)

var (
	now  = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	core = gantt.Amounts{"cores": 1}
)

// site previews an hour on so many cores, less some bars.
func site(name string, cores int, bars ...gantt.Bar) Site {
	free := gantt.New(gantt.Amounts{"cores": cores}, bars).Room(core).Lasting(0, time.Hour)
	return Site{Name: name, Calendar: &negotiation.Calendar{Clock: now, Cores: free, Parts: gantt.Flat(99), MostCores: cores, MostParts: 99, Widest: cores}}
}

func busy(from, to time.Duration, cores int) gantt.Bar {
	return gantt.Bar{From: from, To: to, Holds: core, Count: cores}
}

func need(components string) Need {
	parts, total, _ := job.ParseComponents(components)
	return Need{Parts: parts, Total: total, Length: time.Hour, Funds: money.Max}
}

func TestFind(t *testing.T) {
	for name, c := range map[string]struct {
		components string
		change     func(n *Need, a, b *Site)
		want       string
	}{
		"the gaps must coincide":      {"a:16,b:8", func(*Need, *Site, *Site) {}, "4h0m0s [{a 16} {b 8}]"},
		"small parts fit now":         {"4,4", func(*Need, *Site, *Site) {}, "0s [{a 4} {a 4}]"},
		"a total takes what there is": {"total:14", func(*Need, *Site, *Site) {}, "0s [{a 8} {b 6}]"},
		"a first choice is undone":    {"5,4,4,3", func(_ *Need, a, _ *Site) { *a = site("a", 8) }, "0s [{a 5} {b 4} {b 4} {a 3}]"},
		"near the files":              {"4", func(_ *Need, a, _ *Site) { a.Transfer = 900 * time.Millisecond }, "0s [{b 4}]"},
		"after the files":             {"a:4", func(_ *Need, a, _ *Site) { a.Transfer = time.Minute }, "1m0s [{a 4}]"},
		"a licence for each part":     {"2,2", func(_ *Need, a, _ *Site) { a.Parts = gantt.Flat(1) }, "0s [{a 2} {b 2}]"},
		"within the budget": {"4", func(n *Need, a, _ *Site) {
			n.Funds, a.Price, a.Rate, a.Rank = money.Credit, money.Credit, money.Credit, 1
		}, "0s [{b 4}]"},
		"in the window": {"4", func(n *Need, _, _ *Site) { n.When.Window = &job.Window{Days: 127, From: 22 * 3600, Length: 3600} }, "22h0m0s [{a 4}]"},
		"by another clock": {"a:16", func(_ *Need, a, _ *Site) {
			a.Clock, a.Ahead = now.Add(5*time.Second), 5*time.Second
		}, "2h0m0s [{a 16}]"},
		"fixed and taken": {"a:16", func(n *Need, _, _ *Site) { n.Fixed, n.When.Begin = true, now.Add(time.Hour) }, "a: it has 8 cores free then"},
		"never":           {"12,12", func(*Need, *Site, *Site) {}, "it can never fit"},
		"not while one is away": {"12,12", func(_ *Need, _, b *Site) {
			b.Refusal = negotiation.Silent
		}, "the sites that answer cannot take it"},
	} {
		n, a, b := need(c.components), site("a", 16, busy(0, 2*time.Hour, 8)), site("b", 8, busy(150*time.Minute, 4*time.Hour, 1))
		c.change(&n, &a, &b)
		p, refusal := Find(now, n, []Site{a, b})
		got := fmt.Sprint(p.Start.Sub(now), p.Parts)
		if refusal != nil {
			got = refusal.Reason
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

// BenchmarkCommonSlot times the whole search: each of 10 sites turns 10,000 bookings into its calendar, one after another,
// and the buyer finds the first hour in which it can have most of every site. That lies near the end of the books.
func BenchmarkCommonSlot(b *testing.B) {
	const sites, bookings, cores = 10, 10_000, 64
	r := rand.New(rand.NewPCG(1, 0))
	books := make([][]gantt.Bar, sites)
	for i := range books {
		// Four lanes of 16 cores each, so that no book is overbooked.
		var ends [4]time.Duration
		for k := range bookings {
			from := ends[k%4] + time.Duration(r.Int64N(int64(20*time.Minute)))
			ends[k%4] = from + time.Minute + time.Duration(r.Int64N(int64(time.Hour)))
			books[i] = append(books[i], gantt.Bar{From: from, To: ends[k%4], Holds: gantt.Amounts{"cores": 1 + r.IntN(16)}, Count: 1})
		}
	}
	var fixed []string
	for i := range sites {
		fixed = append(fixed, fmt.Sprintf("s%d:48", i))
	}
	for name, components := range map[string]string{"fixed": strings.Join(fixed, ","), "non-fixed": strings.Repeat("48,", sites-1) + "48", "flexible": "total:480"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var answers []Site
				for i, bars := range books {
					answers = append(answers, site(fmt.Sprint("s", i), cores, bars...))
				}
				p, refusal := Find(now, need(components), answers)
				if refusal != nil {
					b.Fatal(refusal.Reason)
				}
				b.ReportMetric(p.Start.Sub(now).Hours()/24, "days-ahead")
			}
		})
	}
}
