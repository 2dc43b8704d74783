// Package report writes a comparison of policies as one HTML page, with no script and nothing to fetch.
package report

import (
	_ "embed"
	"html/template"
	"io"
	"math"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/souk/souk/node/sim/compare"
)

//go:embed page.html
var source string

var page = template.Must(template.New("page").Funcs(template.FuncMap{"whole": whole, "count": count}).Parse(source))

func whole(x float64) string { return humanize.Comma(int64(math.Round(x))) }

func count(n int) string { return humanize.Comma(int64(n)) }

const day = 24 * time.Hour

// Write writes the page for the outcomes of a study that has jobs.
func Write(w io.Writer, s compare.Study, outcomes []compare.Outcome) error {
	return page.Execute(w, struct {
		compare.Study
		Days     float64
		Outcomes []compare.Outcome
		Bars     []bars
		Plots    []plot
	}{s, span(s).Hours() / 24, outcomes, allBars(outcomes), []plot{tails(s, outcomes), overTime(s, outcomes)}})
}

// span is the time over which jobs arrive.
func span(s compare.Study) time.Duration { return max(s.Jobs[len(s.Jobs)-1].Submit, time.Second) }
