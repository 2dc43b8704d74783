package schedule

import (
	"math/rand/v2"
	"testing"

	"github.com/souk/souk/market/plan"
)

func tenSites() (g grid) {
	for i := range 10 {
		g = append(g, cluster{100, 0.6 + 0.1*float64(i), 0.5 + 0.2*float64(i)})
	}
	return g
}

// arrays is 100,000 tasks in five arrays, joined by turns task by task and as a whole.
func arrays() *Problem {
	g := tenSites()
	p := g.problem(g.step(20_000, 60))
	for i := range 4 {
		p.Steps[i].Makes = 1e6
		p.Steps = append(p.Steps, g.step(20_000, float64(20+30*i), Need{Step: i, Each: i%2 == 0, Files: true}))
	}
	return p
}

// layers is 100,000 single steps, each of which needs one to four of the layer before.
func layers(width int) *Problem {
	g, r := tenSites(), rand.New(rand.NewPCG(1, 0))
	p := g.problem()
	for i := range 100_000 {
		step := g.step(1, 10+100*r.Float64())
		step.Makes = r.Int64N(100e6)
		for k := r.IntN(4); k >= 0 && i >= width; k-- {
			step.Needs = append(step.Needs, Need{Step: (i/width-1)*width + r.IntN(width), Files: true})
		}
		p.Steps = append(p.Steps, step)
	}
	return p
}

func bench(b *testing.B, p *Problem) {
	menu := NewMenu(p, plan.Taste{Limits: plan.Unlimited})
	for _, name := range []string{plan.Fastest, plan.Balanced, plan.Cheapest} {
		_, goal, _ := menu.Choose(name, nil)
		b.Run(name, func(b *testing.B) {
			var s Schedule
			for b.Loop() {
				s = Make(p, goal, plan.Unlimited)
			}
			b.ReportMetric(s.Finish.Seconds(), "finish-s")
			b.ReportMetric(float64(s.Cost)/1e6, "credits")
		})
	}
	b.Run("menu", func(b *testing.B) {
		for b.Loop() {
			NewMenu(p, plan.Taste{Limits: plan.Unlimited})
		}
	})
}

func BenchmarkArrays(b *testing.B)       { bench(b, arrays()) }
func BenchmarkWideLayers(b *testing.B)   { bench(b, layers(2000)) }
func BenchmarkNarrowLayers(b *testing.B) { bench(b, layers(300)) }

func BenchmarkMontage(b *testing.B) {
	bench(b, recorded(b, published(b, "montage-chameleon-2mass-05d-001.json.gz")[0], unequal))
}
